# Belay's workers, scaled by KEDA on their own gauges. This has never run on a cluster.
# Set the image, the app and the two addresses. docs/production.md explains the numbers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: belay-worker
spec:
  selector:
    matchLabels: {app: belay-worker}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: belay-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # A drain waits for each call that cannot be repeated. Allow your longest, and 35 s more.
      terminationGracePeriodSeconds: 1835
      # The pod's first process then reaps the orphans of tools' commands, which the worker does not.
      shareProcessNamespace: true
      containers:
        - name: worker
          image: your-image # Build it as deploy/Dockerfile does, with your app in it.
          args: [worker, app.py, --json, --metrics, "0.0.0.0:9464", --health, "0.0.0.0:8081"]
          env:
            - {name: TEMPORAL_ADDRESS, value: "temporal-frontend.temporal:7233"}
            - {name: BELAY_TASK_QUEUE, value: support}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: health, containerPort: 8081}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          startupProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
            # A frozen worker cannot drain, so it does not get the pod's long grace period.
            terminationGracePeriodSeconds: 5
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: belay-worker
spec:
  scaleTargetRef: {name: belay-worker}
  # The gauges come from the workers, so with none there would be nothing to scale up on.
  minReplicaCount: 2
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each pod that goes moves its runs, and closes those that it kept alive.
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    # One worker for every 40 runs. Each worker reports the whole queue, hence `max`.
    - type: prometheus
      metadata:
        serverAddress: &prometheus http://prometheus.monitoring:9090
        query: >
          sum(belay_active_runs{task_queue="support"})
          + (max(belay_queued_runs{task_queue="support"}) or vector(0))
        threshold: "40"
    # Room for the paused runs, within max_kept_alive.
    - type: prometheus
      metadata:
        serverAddress: *prometheus
        query: sum(belay_kept_alive_runs{task_queue="support"})
        threshold: "800"
