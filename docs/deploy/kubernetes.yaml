# A leader and a standby. This example has not been run.
# It needs an image built from the Dockerfile, and a migrated schema. The secret `oncebox` holds
# `database-url` and `client.properties`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oncebox-relay
spec:
  replicas: 2
  selector:
    matchLabels: { app: oncebox-relay }
  template:
    metadata:
      labels: { app: oncebox-relay }
    spec:
      terminationGracePeriodSeconds: 10
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: oncebox-relay }
      containers:
        - name: relay
          image: oncebox:0.1.0
          args: [relay, --name=shop, "--listen=0.0.0.0:9464", --log-format=json]
          env:
            - { name: DATABASE_URL_FILE, value: /secrets/database-url }
            - { name: KAFKA_CONFIG, value: /secrets/client.properties }
          ports:
            - { name: metrics, containerPort: 9464 }
          # A restart mends no outage, so only readiness follows progress.
          livenessProbe:
            httpGet: { path: /live, port: metrics }
          readinessProbe:
            httpGet: { path: /health, port: metrics }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 192Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: oncebox }
