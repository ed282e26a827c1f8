name: bill
steps:
  - {id: bill, type: flow, call: "billing:bill"}
outputs:
  charged: "{{ steps.bill.output }}"
---
name: order
steps:
  - {id: reserve, run: echo reserve >> charges, compensate: echo release >> charges}
  - id: pay
    run: echo pay >> charges
    compensate: test ! -e fail && echo refund >> charges
  - {id: ship, run: "false"}
---
name: await
steps:
  - {id: ask, type: manual_approval}
  - {id: payment, type: event, name: paid}
outputs:
  reference: "{{ steps.payment.output }}"
---
name: poll
steps:
  - id: page
    run: |
      echo "page $ROUND" >> charges
      while [ -e "hold-$ROUND" ]; do sleep 0.02; done
    env: {ROUND: "{{ round }}"}
    verify: grep -q "page $ROUND" charges && echo true || echo false
    repeat: {until: round == 3, max: 3}
    pool: bank
---
name: nightly
triggers: [{schedule: "0 2 * * *"}]
steps:
  - {id: load, run: echo load >> charges}
