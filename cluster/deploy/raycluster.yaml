# A standing cluster that grows to eight GPUs. It needs kubernetes-namespace.yaml.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: gaitfuse
  namespace: gaitfuse
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # KubeRay generates it, into a Secret of the cluster's name
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # keeps workers off the head
      object-store-memory: "2147483648"
      dashboard-host: 127.0.0.1 # enough for kubectl port-forward
    template:
      spec:
        serviceAccountName: gaitfuse
        securityContext: &non-root
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        containers:
          - name: ray-head
            image: &image EDIT_IMAGE # built from Dockerfile, with Python 3.14
            securityContext: *unprivileged
            envFrom: &environment
              - configMapRef: {name: gaitfuse}
              - secretRef: {name: gaitfuse-credentials}
            resources: # each command's driver runs here, and builds the model once
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: cache, mountPath: /cache}
        volumes:
          - &cache
            name: cache
            emptyDir: {sizeLimit: 120Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams:
        object-store-memory: "2147483648"
      template:
        spec:
          serviceAccountName: gaitfuse
          automountServiceAccountToken: false # only the head's autoscaler calls Kubernetes
          securityContext: *non-root
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              securityContext: *unprivileged
              envFrom: *environment
              resources: # one CPU drives the GPU, and eight decode
                requests: {cpu: "9", memory: 32Gi, nvidia.com/gpu: "1", ephemeral-storage: 120Gi}
                limits: {cpu: "9", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: cache, mountPath: /cache}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - *cache
            - name: shm # the object store, and 2 GB for each GPU's batches
              emptyDir: {medium: Memory, sizeLimit: 4Gi}
