apiVersion: v1
kind: Service
metadata:
  name: postline
  labels: {app.kubernetes.io/name: postline}
spec:
  clusterIP: None
  # A pod that is not ready still serves its metrics, its reads and the admin calls that may cure it.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: postline}
  ports:
    - {name: http, port: 8420, targetPort: http}
