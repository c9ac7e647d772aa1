# The supported topology on Kubernetes, with the KubeRay operator installed. Redis and PostgreSQL are your own.
# Replace my-agent:1 with the image of configs/Dockerfile, then:
#
#   kubectl create secret generic heptad --from-env-file=.env
#   kubectl apply -f kuberay.yaml
#
# .env sets HEPTAD_REDIS_URL, HEPTAD_POSTGRES_URL, HEPTAD_BLOB_URL (s3://...), HEPTAD_API_KEY, RAY_AUTH_TOKEN and
# your model's key.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: heptad
spec:
  # Ray's own fault tolerance stays off: Heptad's state is in Redis, and a new head finds it there.
  headGroupSpec:
    rayStartParams:
      dashboard-host: 0.0.0.0
    template:
      spec:
        securityContext: {runAsNonRoot: true}
        containers:
          - name: ray-head
            image: my-agent:1
            envFrom: [{secretRef: {name: heptad}}]
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {cpu: "2", memory: 4Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 1
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          containers:
            - name: ray-worker
              image: my-agent:1
              envFrom: [{secretRef: {name: heptad}}]
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: heptad-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: heptad-serve}
  template:
    metadata:
      labels: {app: heptad-serve}
    spec:
      securityContext: {runAsNonRoot: true}
      enableServiceLinks: false  # they would be variables that begin with HEPTAD_
      terminationGracePeriodSeconds: 60  # more than the pause below and HEPTAD_DRAIN_S together
      containers:
        - name: serve
          image: my-agent:1
          envFrom: [{secretRef: {name: heptad}}]
          env: [{name: RAY_ADDRESS, value: "heptad-head-svc:6379"}]
          ports: [{name: http, containerPort: 8000}]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          # The gateway goes with the Ray head, and a restart joins the new one. /healthz would also fail with Redis.
          startupProbe:
            tcpSocket: {port: http}
            failureThreshold: 30
          livenessProbe:
            tcpSocket: {port: http}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until the Service has stopped sending requests
---
apiVersion: v1
kind: Service
metadata:
  name: heptad-serve
spec:
  selector: {app: heptad-serve}
  ports: [{port: 80, targetPort: http}]
