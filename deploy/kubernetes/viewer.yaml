apiVersion: apps/v1
kind: Deployment
metadata:
  name: busyhour-viewer
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: busyhour, app.kubernetes.io/component: viewer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: busyhour, app.kubernetes.io/component: viewer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their BUSYHOUR_* variables are not settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: viewer
          image: busyhour
          args: [serve, --config, /etc/busyhour/busyhour.toml, --listen, "0.0.0.0:8050"]
          env:
            - name: BUSYHOUR_VIEWER__TOKEN
              valueFrom:
                secretKeyRef: {name: busyhour-viewer, key: token}
          ports:
            - {name: http, containerPort: 8050}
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
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/busyhour, readOnly: true}
            - {name: scratch, mountPath: /tmp} # for reading a groups or events file
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: settings, configMap: {name: busyhour}}
---
apiVersion: v1
kind: Service
metadata:
  name: busyhour-viewer
spec:
  selector: {app.kubernetes.io/name: busyhour, app.kubernetes.io/component: viewer}
  ports:
    - {name: http, port: 8050, targetPort: http}
