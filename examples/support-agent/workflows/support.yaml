name: support
description: Answers a customer, and refunds an order if a person agrees.
inputs:
  message: {required: true}
  url: {default: "http://127.0.0.1:8743/v1"}
  model: {default: stand-in}
recovery: {autoResumeOnRestart: true}
steps:
  - id: agent
    type: agent
    url: "{{ inputs.url }}"
    model: "{{ inputs.model }}"
    system: You answer a shop's customers. Look the order up first, and refund it only if it is lost.
    prompt: "{{ inputs.message }}"
    tools:
      - {module: find-order, idempotent: true}
      - {module: refund, approve: true}
    maxTurns: 6
outputs:
  answer: "{{ steps.agent.output.text }}"
---
name: find-order
description: Tells whether an order is delivered, lost or refunded.
inputs:
  order: {required: true, description: "Its number, such as A-1"}
steps:
  - id: look
    run: [./shop.py, look-up, "{{ inputs.order }}"]
outputs:
  state: "{{ steps.look.output }}"
---
name: refund
description: Pays the customer back for an order.
inputs:
  order: {required: true, description: "Its number, such as A-1"}
steps:
  # The shop would pay twice, so after a crash `verify` asks it.
  - id: pay
    run: [./shop.py, refund, "{{ inputs.order }}"]
    verify: [./shop.py, was-refunded, "{{ inputs.order }}"]
outputs:
  receipt: "{{ steps.pay.output }}"
