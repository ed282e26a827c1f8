name: nightly-load
description: Waits for yesterday's file, loads and checks it, and mails how that went.
timezone: Europe/Berlin
inputs:
  day: {type: date, required: true}
triggers:
  - schedule: "0 2 * * *"
    catchUp: all
    expectBy: 3h  # tell somebody at 05:00 if it is not done
    with: {day: "{{ trigger.scheduledAt | shift(days=-1) | date }}"}
timeout: 4h  # and give up an hour later
recovery:
  autoResumeOnRestart: true
  policy: RESUME_UNLESS_IN_DOUBT
  alsoResume: [schedule]
defaults:
  env: {DAY: "{{ inputs.day }}"}
steps:
  - id: arrival
    run: [./jobs.py, look]
    idempotent: true
    repeat: {until: output.arrived, every: 5s, for: 4h}

  - id: load
    run: [./jobs.py, load]
    pool: warehouse
    idempotent: true  # it replaces the day's rows

  - id: check
    run: [./jobs.py, check]
    idempotent: true

  - id: publish
    when: steps.check.output.sound
    run: [./jobs.py, publish]
    pool: warehouse
    idempotent: true

  - id: discard
    dependsOn: [check]
    when: not steps.check.output.sound
    run: [./jobs.py, discard]
    pool: warehouse
    idempotent: true

  # Not idempotent, and nothing can tell whether a mail went: a crash here waits for a person.
  - id: mail
    dependsOn: [publish, discard]
    run: [./jobs.py, mail, "{{ steps.check.output.summary }}"]
