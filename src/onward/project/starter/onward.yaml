# Every setting is optional. These are the defaults.
maxConcurrentSteps: 16
terminationGracePeriodSeconds: 20

# Not the default: a deploy that every execution survives notifies nobody.
notify: {quietRestarts: true}

# A variable that a workflow lists under `secrets` reaches the steps of no other workflow.
isolateSecrets: true
