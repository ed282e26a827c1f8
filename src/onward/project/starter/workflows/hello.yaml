name: hello
inputs:
  name: {type: string, default: world}
recovery:
  autoResumeOnRestart: true
steps:
  - id: greet
    run: echo "Hello, $NAME"
    env: {NAME: "{{ inputs.name }}"}
    idempotent: true # safe to run twice, so a crash here resumes by itself
  - id: record
    # Twice would add two lines. It has no mark, so if a crash cuts it off, Onward waits for you.
    run: echo "$GREETING" >> greetings.txt
    env: {GREETING: "{{ steps.greet.output }}"}
outputs:
  greeting: "{{ steps.greet.output }}"
