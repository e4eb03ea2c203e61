# One run on four GPUs, in a cluster that ends with it. It needs kubernetes-namespace.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: gaitfuse-train
  namespace: gaitfuse
spec:
  # A retry gets a new cluster, and --name makes it resume from the last checkpoint.
  entrypoint: >-
    gaitfuse train fusion --data s3://EDIT_BUCKET/datasets/walkers
    --name EDIT_NAME --workers 4 --device gpu
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay generates it, into a Secret of the cluster's name
    headGroupSpec:
      serviceType: ClusterIP
      # The dashboard listens on the pod's address, for the operator and the submitting pod.
      rayStartParams:
        num-cpus: "0" # keeps workers off the head
        object-store-memory: "2147483648"
      template:
        spec:
          serviceAccountName: gaitfuse
          automountServiceAccountToken: false
          securityContext: &non-root
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: ray-head
              image: &image EDIT_IMAGE # built from Dockerfile, with Python 3.14
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              envFrom: &environment
                - configMapRef: {name: gaitfuse}
                - secretRef: {name: gaitfuse-credentials}
              resources: # the driver runs here, and builds the model once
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
        replicas: 4 # as many as --workers
        minReplicas: 4
        maxReplicas: 4
        rayStartParams:
          object-store-memory: "2147483648"
        template:
          spec:
            serviceAccountName: gaitfuse
            automountServiceAccountToken: false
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
