name: order
description: Reserves, charges and ships. If it cannot, it takes back what it has done.
inputs:
  order: {required: true}
key: "{{ inputs.order }}"
recovery: {autoResumeOnRestart: true, policy: RESUME_UNLESS_IN_DOUBT}
defaults:
  env: {ORDER: "{{ inputs.order }}"}
steps:
  # The stock room drops a request whose key it has seen, so these two may run twice.
  - id: reserve
    run: [./shop.py, reserve]
    idempotent: true
    compensate:
      run: [./shop.py, release]
      idempotent: true

  # The bank and the carrier do not, so after a crash `verify` asks them.
  - id: charge
    run: [./shop.py, charge]
    verify: [./shop.py, look-up]
    compensate:
      run: [./shop.py, refund, "{{ output }}"]
      verify: [./shop.py, look-up]

  - id: ship
    run: [./shop.py, ship, "{{ steps.charge.output }}"]
    verify: [./shop.py, look-up]
