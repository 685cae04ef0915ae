apiVersion: apps/v1
kind: Deployment
metadata:
  name: convd
  labels: &labels
    app.kubernetes.io/name: convd
    app.kubernetes.io/component: server
    gpu: h100
spec: # the autoscaler sets replicas
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1} # so an upgrade needs one spare GPU
  minReadySeconds: 5
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 45 # over --grace-period and --drain-timeout together
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named convd would set CONVD_PORT and more
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: convd
          image: convd
          args:
            - serve
            - /store/$(RELEASE)
            - --cache=/store/$(RELEASE)/$(GPU).db
            - --tuning=frozen
            - --listen=0.0.0.0:8000
            - --grpc-listen=0.0.0.0:8001
            - --metrics-listen=0.0.0.0:8002
            - --grace-period=10s
            - --drain-timeout=25s
            - --log-format=json
          envFrom:
            - configMapRef: {name: convd}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The metrics port answers however busy the others are.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError # shows what a frozen start missed
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {nvidia.com/gpu: 1, memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /store, readOnly: true}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: convd-store, readOnly: true}
