# One execution, which each new pod takes up under the same id. See docs/guides/deploying.md.
apiVersion: batch/v1
kind: Job
metadata: {name: invoices-2026-03}
spec:
  backoffLimit: 6  # for endings that no rule names, such as a kill for want of memory
  podReplacementPolicy: Failed  # not while the old pod still drains
  podFailurePolicy:
    rules:
      - action: Ignore  # evicted or preempted, or the node was lost
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore  # interrupted, or the ledger was out of reach
        onExitCodes: {containerName: onward, operator: In, values: [75]}
      - action: FailJob  # failed, refused, waits for a person, cancelled
        onExitCodes: {containerName: onward, operator: In, values: [1, 2, 3, 130]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Keep this above the setting of the same name in onward.yaml, which is 20 by default.
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: onward
          image: my-project:1
          args: [run, invoices, --id, invoices-2026-03]
          envFrom: [{secretRef: {name: onward, optional: true}}]
          volumeMounts: [{name: state, mountPath: /var/lib/onward}]
      # With PostgreSQL and a bucket, `emptyDir: {}` takes the claim's place.
      volumes: [{name: state, persistentVolumeClaim: {claimName: onward-state}}]
