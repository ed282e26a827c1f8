# One server, with SQLite on the volume of volume.yaml. See docs/guides/deploying.md.
apiVersion: v1
kind: Service
metadata: {name: onward}
spec:
  selector: {app: onward}
  ports: [{port: 8420}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: onward}
spec:
  replicas: 1
  strategy: {type: Recreate}  # the new pod needs the old one's volume
  selector:
    matchLabels: {app: onward}
  template:
    metadata:
      labels: {app: onward}
    spec:
      # Keep this above the setting of the same name in onward.yaml, which is 20 by default.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: onward
          image: my-project:1
          envFrom: [{secretRef: {name: onward, optional: true}}]
          # For the server alone; add what your steps need.
          resources: {requests: {cpu: 250m, memory: 512Mi}}
          # No liveness probe: a restart would kill steps that can outlast a full disk.
          readinessProbe: {httpGet: {path: /healthz, port: 8420}, timeoutSeconds: 10}
          volumeMounts: [{name: state, mountPath: /var/lib/onward}]
      volumes: [{name: state, persistentVolumeClaim: {claimName: onward-state}}]
