# From the repository's root: docker build --file cluster/deploy/Dockerfile --tag IMAGE .
# PyTorch's wheels bring CUDA with them, so the base needs none.
FROM python:3.14-slim-trixie

# gcc: Triton compiles a stub for each GPU kernel of PyTorch's that uses it.
# openssh-client, rsync: the AWS head sets up its workers. wget: KubeRay's exec probes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: Ray's launcher uses login shells, which reset PATH.
# Dependencies come first, so that a change to the code keeps their layer.
WORKDIR /usr/src/gaitfuse
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt .

# 1000 is also Ubuntu's user on EC2, who owns the token and the key that the launcher copies in.
RUN useradd --create-home --uid 1000 --user-group --shell /bin/bash gaitfuse
USER 1000:1000
WORKDIR /home/gaitfuse
# Without this file, Ray probes the clouds' metadata addresses even with usage statistics off.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir --mode=700 .ray .cache

# With statistics off, a head still sends one report unless the address is not a URL.
ENV HOME=/home/gaitfuse \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1
# GKE mounts the GPU driver's libraries at this path.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# No ENTRYPOINT: the launcher starts the container with `bash` as its command.
CMD ["gaitfuse", "--help"]
