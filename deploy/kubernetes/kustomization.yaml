# It expects the ConfigMap postline-program and the Secret postline-tokens: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - statefulset.yaml
images:
  - name: postline
    newTag: 0.1.0
# The map's name gets a hash of its content, so a change here restarts the pod.
configMapGenerator:
  - name: postline-settings
    literals:
      - KAFKA_BROKERS=kafka:9092
      - REDIS_URL=redis://redis:6379
