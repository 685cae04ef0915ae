# docs/rollout.md says how to use this. It expects a claim named convd-store, which every node can
# mount and which holds a folder for each release.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - tune.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
  - service-monitor.yaml

images:
  - name: convd
    newName: registry.example.com/convd # yours, built with --target slim
    newTag: 0.2.0-slim

# The Job and the Deployment share these, so that what is tuned is what is served.
configMapGenerator:
  - name: convd
    literals:
      - RELEASE=r1 # change it with the models, the image or any option below
      - GPU=h100
      - CONVD_PRECISION=fp16
      - CONVD_MAX_BATCH=64

replacements:
  # A Job cannot be changed, so each release has its own.
  - source: {kind: ConfigMap, name: convd, fieldPath: data.RELEASE}
    targets:
      - select: {kind: Job}
        fieldPaths: [metadata.name]
        options: {delimiter: "-", index: 2}
