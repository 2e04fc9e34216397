# Ray's ports are open to Fairset's own pods alone. Its token does not encrypt, and does not cover Serve's ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairset
spec:
  podSelector:
    matchLabels: &fairset
      app.kubernetes.io/part-of: fairset
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: *fairset
    # The operator submits jobs, deploys the service and checks its health. Name its namespace here.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: ray-system
          podSelector:
            matchLabels:
              app.kubernetes.io/component: kuberay-operator
      ports:
        - port: 8265
        - port: 8000
    - from:
        - podSelector:
            matchLabels:
              fairset-client: "true"
      ports:
        - port: 9000
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 8080
