# Servers that share PostgreSQL and a bucket, in place of server.yaml. See docs/guides/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: onward-replicas}
spec:
  replicas: 3
  selector:
    matchLabels: {app: onward-replicas}
  template:
    metadata:
      labels: {app: onward-replicas}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      # Keep this above the setting of the same name in onward.yaml, which is 20 by default.
      terminationGracePeriodSeconds: 45
      containers:
        - name: onward
          image: my-project:1
          envFrom: [{secretRef: {name: onward}}]
          env:
            # Named, so that no pod starts without it and falls back to a SQLite ledger of its own.
            - name: ONWARD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: onward, key: ONWARD_DATABASE_URL}}
          # For the server alone; add what your steps need.
          resources: {requests: {cpu: 250m, memory: 512Mi}}
          # No liveness probe: a restart would kill steps that can outlast a database outage.
          readinessProbe: {httpGet: {path: /healthz, port: 8420}, timeoutSeconds: 10}
          volumeMounts: [{name: state, mountPath: /var/lib/onward}]
      # It outlasts a restart of the container, so receipts are still read then.
      volumes: [{name: state, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: onward}
spec:
  selector: {app: onward-replicas}
  ports: [{port: 8420}]
