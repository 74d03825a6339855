# A Dask scheduler, its workers, and one run as a Job. It needs no operator.
#
# Push the image of infra/Dockerfile, and put its name and your bucket in place of the examples.
#
#   kubectl create secret generic ctmflow-storage \
#       --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f infra/kubernetes.yaml
#   kubectl logs --follow job/ctmflow-run
#
# Whoever reaches a Dask scheduler can run code on its workers. The policy below admits only these
# pods, provided that the cluster's network plugin enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ctmflow
spec:
  podSelector:
    matchLabels: {app: ctmflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: ctmflow}
---
apiVersion: v1
kind: Service
metadata:
  name: ctmflow-scheduler
spec:
  type: ClusterIP
  selector: {app: ctmflow, role: scheduler}
  ports:
    - {name: dask, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctmflow-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: ctmflow, role: scheduler}
  template:
    metadata:
      labels: {app: ctmflow, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: registry.example.org/ctmflow:0.1.0
          args: [dask, scheduler, --port, "8786", --no-dashboard]
          securityContext: {allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {path: /health, port: 8787}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctmflow-worker
spec:
  replicas: 8
  selector:
    matchLabels: {app: ctmflow, role: worker}
  template:
    metadata:
      labels: {app: ctmflow, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: registry.example.org/ctmflow:0.1.0
          args:
            - dask
            - worker
            - tcp://ctmflow-scheduler:8786
            - --nthreads=1
            # All of the limit below. Dask's default is that limit divided by the node's cores.
            - --memory-limit=1.0
            - --no-dashboard
          envFrom:
            - secretRef: {name: ctmflow-storage}
          securityContext: {allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ctmflow-run
spec:
  backoffLimit: 4  # each new attempt resumes
  podFailurePolicy:
    rules:
      - action: FailJob  # bad input
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app: ctmflow, role: driver}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: driver
          image: registry.example.org/ctmflow:0.1.0
          args:
            - ctm
            - run
            - s3://your-bucket/bmi.toml
            - --out=s3://your-bucket/runs/bmi
            - --address=tcp://ctmflow-scheduler:8786
          envFrom:
            - secretRef: {name: ctmflow-storage}
          securityContext: {allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
