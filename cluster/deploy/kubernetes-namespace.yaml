# What raycluster.yaml and rayjob.yaml share. Apply it first. See docs/deploying.md.
apiVersion: v1
kind: Namespace
metadata:
  name: gaitfuse
  labels:
    # Refuses host networks and host ports, which would get round the policy below.
    pod-security.kubernetes.io/enforce: baseline
---
# PyTorch's rendezvous and NCCL ports have no authentication, so only this keeps other pods out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gaitfuse
  namespace: gaitfuse
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    # The operator asks the head how a RayJob is doing.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kuberay-system
          podSelector:
            matchLabels:
              app.kubernetes.io/name: kuberay-operator
      ports:
        - {protocol: TCP, port: 8265}
---
# Bind a cloud role to this account to reach the bucket without keys.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gaitfuse
  namespace: gaitfuse
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gaitfuse
  namespace: gaitfuse
data:
  GAITFUSE_STORAGE: s3://EDIT_BUCKET/gaitfuse
  MLFLOW_TRACKING_URI: https://EDIT_TRACKER
  AWS_DEFAULT_REGION: us-west-2
  # Remove this to use the machine's own instance role.
  AWS_EC2_METADATA_DISABLED: "true"
  GAITFUSE_CACHE: /cache
  GAITFUSE_CACHE_GB: "100" # below the cache volume's sizeLimit, past which a pod is evicted
