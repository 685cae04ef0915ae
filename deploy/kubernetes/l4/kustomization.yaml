# A second type of GPU, to apply beside the base: its own Job, export, Deployment and autoscaler,
# behind the base's Services and NetworkPolicy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../base]
nameSuffix: -l4
labels:
  - pairs: {gpu: l4}
    includeSelectors: true
    includeTemplates: true

configMapGenerator:
  - name: convd
    behavior: merge
    literals: [GPU=l4]

patches:
  - target: {kind: Job|Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/nodeSelector/nvidia.com~1gpu.product, value: NVIDIA-L4}
  - target: {kind: Service|ServiceMonitor|NetworkPolicy}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Service, metadata: {name: convd}}
