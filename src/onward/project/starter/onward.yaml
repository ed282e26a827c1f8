# Every setting is optional. These are the defaults.
maxConcurrentSteps: 16
terminationGracePeriodSeconds: 20
