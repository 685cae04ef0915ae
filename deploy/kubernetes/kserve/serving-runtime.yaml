# The storageUri of an InferenceService is a release's folder, with the export that the base's Job
# has published there.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: convd
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2]
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
    - {name: convd, version: "1", autoSelect: true}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
    - name: kserve-container
      image: convd
      args:
        - serve
        - /mnt/models
        - --cache=/mnt/models/$(GPU).db
        - --tuning=frozen
        - --listen=0.0.0.0:8080
        - --grpc-listen=0.0.0.0:8001
        - --metrics-listen=0.0.0.0:8002
        - --grace-period=5s
        - --drain-timeout=20s # with the grace period, under a pod's default 30 s
        - --log-format=json
      env: # as they were for the Job
        - {name: GPU, value: h100}
        - {name: CONVD_PRECISION, value: fp16}
        - {name: CONVD_MAX_BATCH, value: "64"}
      ports: # KServe routes to one port, so ../kserve-grpc swaps this one for gRPC's
        - {containerPort: 8080, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "4", memory: 4Gi}
        limits: {nvidia.com/gpu: "1", memory: 8Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
