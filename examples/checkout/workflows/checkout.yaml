name: checkout
description: Prices the orders, asks a person, and charges each once.
inputs:
  orders: {type: json, default: [tea, coffee]}
recovery: {autoResumeOnRestart: true, policy: RESUME_UNLESS_IN_DOUBT}
steps:
  - id: checkout
    type: flow
    call: checkout:checkout
    with: {orders: "{{ inputs.orders }}"}
outputs:
  references: "{{ steps.checkout.output }}"
