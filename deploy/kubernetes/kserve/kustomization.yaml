apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [serving-runtime.yaml, inference-service.yaml]
images:
  - name: convd
    newName: registry.example.com/convd # yours, built with --target slim
    newTag: 0.2.0-slim
