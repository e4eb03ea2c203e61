# For `ray up`: an on-demand head, and up to eight spot GPUs. It needs aws-stack.yaml.
cluster_name: gaitfuse # the head's role may end only machines with this name
auth_mode: token # `ray up` copies ~/.ray/auth_token to the head, and the head to its workers
max_workers: 8
upscaling_speed: 8 # a run needs all its workers at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a stopped machine's disk would keep the footage

auth:
  ssh_user: ubuntu

docker:
  image: EDIT_REGISTRY/gaitfuse:EDIT_TAG # built from Dockerfile, with Python 3.14
  container_name: gaitfuse
  disable_automatic_runtime_detection: true
  run_options:
    - --init
    - --ulimit=nofile=65536:65536
    - --shm-size=4g # the object store, and 2 GB for each GPU's batches
    - --env-file=/home/ubuntu/gaitfuse.env
    - --env=AWS_DEFAULT_REGION=us-west-2
    - --env=GAITFUSE_STORAGE=s3://EDIT_BUCKET/gaitfuse
    - --env=MLFLOW_TRACKING_URI=https://EDIT_TRACKER
  worker_run_options:
    - --gpus=all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # keeps workers off the head
    node_config:
      <<: &machine
        ImageId: EDIT_AMI
        # For a node type without this, Ray makes a group that opens SSH to the world.
        SecurityGroupIds: [EDIT_SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1 # the system, the image and 100 GB of cached shards
            Ebs: {VolumeSize: 250, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: r6i.xlarge # 32 GB: each command's driver runs here, and builds the model once
      IamInstanceProfile: {Name: gaitfuse-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6.4xlarge # one L4
      IamInstanceProfile: {Name: gaitfuse-worker}
      InstanceMarketOptions: {MarketType: spot}

# These run on each machine, under its role, before the container starts.
initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2
    | docker login --username AWS --password-stdin EDIT_REGISTRY
  - >-
    umask 077 && aws ssm get-parameter --region us-west-2 --name /gaitfuse/credentials
    --with-decryption --query Parameter.Value --output text > /home/ubuntu/gaitfuse.env

# Left out, these would default to installing packages over the image's.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --num-cpus=0
    --object-store-memory=2147483648 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address="$RAY_HEAD_IP:6379" --object-store-memory=2147483648 --disable-usage-stats
