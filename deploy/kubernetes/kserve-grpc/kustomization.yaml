# The runtime and the InferenceService of ../kserve, called over gRPC. They can be applied beside it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../kserve]
nameSuffix: -grpc

patches:
  - target: {kind: ServingRuntime}
    patch: |
      - {op: replace, path: /spec/protocolVersions, value: [grpc-v2]}
      # The port's name tells KServe and Knative that it speaks HTTP/2.
      - op: replace
        path: /spec/containers/0/ports
        value: [{name: h2c, containerPort: 8001, protocol: TCP}]
      - {op: replace, path: /spec/containers/0/readinessProbe, value: {grpc: {port: 8001}}}
  - target: {kind: InferenceService}
    patch: |
      - {op: replace, path: /spec/predictor/model/runtime, value: convd-grpc}
      - {op: replace, path: /spec/predictor/model/protocolVersion, value: grpc-v2}
