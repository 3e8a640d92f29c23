# An application whose policy has `defer` routes, so that each of its gates needs a volume that lasts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: outbox
spec:
  replicas: 2
  serviceName: outbox
  selector:
    matchLabels: {app: outbox}
  template:
    metadata:
      labels: {app: outbox}
      annotations:
        tidegate.io/policy: outbox-policy
        tidegate.io/state-volume: deferred
    spec:
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: app
          image: kennethreitz/httpbin
          imagePullPolicy: IfNotPresent
          ports:
            - {name: http, containerPort: 80}
  volumeClaimTemplates:
    - metadata:
        name: deferred
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: outbox
spec:
  selector: {app: outbox}
  # Only the gate that stored a request knows its status.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 80, targetPort: http}
