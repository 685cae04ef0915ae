# convd asks for no token by default, so only these callers reach it. The policy covers every type
# of GPU. It has no component label, so it is applied with the Job, before any replica exists.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: convd
  labels: &labels
    app.kubernetes.io/name: convd
spec:
  podSelector:
    matchLabels: *labels
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {} # any pod of this namespace
        - namespaceSelector:
            matchLabels: {convd-client: "true"}
      ports: [{port: http}, {port: grpc}]
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring} # where your Prometheus runs
      ports: [{port: metrics}]
