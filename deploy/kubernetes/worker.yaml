apiVersion: apps/v1
kind: Deployment
metadata:
  name: busyhour-worker
spec:
  replicas: 2
  strategy: {type: Recreate} # a worker with new settings cannot join those with the old
  selector:
    matchLabels: {app.kubernetes.io/name: busyhour, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: busyhour, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their BUSYHOUR_* variables are not settings
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: busyhour
          args: [run, --config, /etc/busyhour/busyhour.toml, --listen, "0.0.0.0:9464"]
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/busyhour, readOnly: true}
            - {name: kernels, mountPath: /var/cache/busyhour}
            - {name: scratch, mountPath: /tmp} # for reading a capacity or history file
      volumes:
        - {name: settings, configMap: {name: busyhour}}
        - {name: kernels, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: busyhour-worker
spec:
  # For Prometheus to find every worker by DNS, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: busyhour, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 9464, targetPort: http}
