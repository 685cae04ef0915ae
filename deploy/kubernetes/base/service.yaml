# It has no gpu label, so it reaches the replicas on every type of GPU.
apiVersion: v1
kind: Service
metadata:
  name: convd
  labels: &labels
    app.kubernetes.io/name: convd
    app.kubernetes.io/component: server
spec:
  selector: *labels
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 8002, targetPort: metrics}
---
# A gRPC channel keeps one connection, which the Service above ties to one replica. This name
# resolves to every ready replica, for clients that spread their calls themselves.
apiVersion: v1
kind: Service
metadata:
  name: convd-replicas
  labels: &labels
    app.kubernetes.io/name: convd
    app.kubernetes.io/component: server
spec:
  clusterIP: None
  selector: *labels
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
