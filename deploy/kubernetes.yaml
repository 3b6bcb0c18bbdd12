# Build the image from the Dockerfile, push it to your registry, and name it below. Then:
#   kubectl create secret generic eventfan --from-literal=OPERATOR_TOKEN="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kubernetes.yaml
# Several replicas need the shared [store]: a SQLite file serves one worker only.
apiVersion: v1
kind: ConfigMap
metadata:
  name: eventfan
data:
  eventfan.toml: |
    name = "acme"

    [kafka]
    brokers = "kafka:9092"
    topics = ["apiman.events"]

    [store]
    url = "http://elasticsearch:9200"

    [server]
    listen = "0.0.0.0:8080"
    public_url = "https://eventfan.example.com"
    tokens.operator = { token = "${OPERATOR_TOKEN}", can = ["read", "publish", "decide", "operate"] }

    [sinks.audit]
    kind = "audit"

    [[routes]]
    type = "#"
    to = "audit"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: eventfan
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: eventfan }
  template:
    metadata:
      labels: { app.kubernetes.io/name: eventfan }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # SIGTERM drains within 30 s.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: eventfan
          image: eventfan:0.1.0
          args: [run, --config, /etc/eventfan/eventfan.toml]
          env:
            - { name: TMPDIR, value: /scratch }
          envFrom:
            - secretRef: { name: eventfan }
          ports:
            - { name: http, containerPort: 8080 }
          # A sink that is down fails neither probe: a restart would not mend it.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/eventfan, readOnly: true }
            - { name: scratch, mountPath: /scratch }
      volumes:
        - name: config
          configMap: { name: eventfan }
        # For copies of parked deliveries and dead letters. It must be on a disk, or it would count as memory.
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: eventfan
spec:
  selector: { app.kubernetes.io/name: eventfan }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: eventfan
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: eventfan }
