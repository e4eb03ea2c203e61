#!/usr/bin/env bash
# sbatch cluster/deploy/slurm.sh [COMMAND...]
#
# Starts Ray on the job's nodes and runs COMMAND on the head. Without one, the cluster waits for
# `gaitfuse submit` until the job ends. See docs/deploying.md.
#
#SBATCH --job-name=gaitfuse
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
# Whole nodes: Ray's ports are fixed, and PyTorch's have no authentication.
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

fail() {
    echo "slurm.sh: $*" >&2
    exit 2
}

[[ -n ${SLURMD_NODENAME:-} ]] || fail "Start this script with sbatch."
command -v ray >/dev/null || fail "ray is not on PATH. Activate gaitfuse's environment first."
[[ $(python --version) == "Python 3.14."* ]] || fail "python is not 3.14. Activate gaitfuse's environment first."
[[ -n ${GAITFUSE_STORAGE:-} ]] || fail "Set GAITFUSE_STORAGE to s3://... or to a shared folder."
[[ ${MLFLOW_TRACKING_URI:-} =~ ^https?:// ]] || fail "Set MLFLOW_TRACKING_URI to a server's URL."

# These would override the token file and the head's address.
unset RAY_AUTH_TOKEN RAY_ADDRESS RAY_API_SERVER_ADDRESS
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}
[[ -s $RAY_AUTH_TOKEN_PATH ]] ||
    fail "$RAY_AUTH_TOKEN_PATH holds no token. Run: ray get-auth-token --generate"
[[ $(stat --dereference --format=%a "$RAY_AUTH_TOKEN_PATH") == ?00 ]] ||
    fail "Others have access to the token. Run: chmod 600 $RAY_AUTH_TOKEN_PATH"

# With statistics off, a head still sends one report unless the address is not a URL, and still
# probes the clouds' metadata addresses unless this file exists.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled MLFLOW_DISABLE_TELEMETRY=true
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml
export AWS_EC2_METADATA_DISABLED=${AWS_EC2_METADATA_DISABLED:-true}
# Ray would drain a node for 30 seconds, by when Slurm kills it with its files still there.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

head_ip=$(getent ahostsv4 "$SLURMD_NODENAME" | awk '$1 !~ /^127\./ { print $1; exit }') || true
[[ -n $head_ip ]] || fail "$SLURMD_NODENAME resolves to no address that other nodes could reach."
address=$head_ip:6379

# Not `ray symmetric-run`: it gives the head the workers' resources, and exits 0 if Ray fails to start.
ray_node() {
    # Node-local and private, and short enough for the sockets in it.
    scratch=$(mktemp --directory /tmp/gaitfuse.XXXXXX) || exit
    trap 'trap "" TERM; jobs -p | xargs -r kill 2>/dev/null; wait; rm -rf "$scratch"' EXIT
    GAITFUSE_CACHE=${GAITFUSE_CACHE:-$scratch/cache} \
        ray start --block --temp-dir="$scratch" --object-store-memory=2147483648 "$@" &
    wait $!
}

run_when_ready() {
    export RAY_ADDRESS=$address
    timeout 600 python - $((SLURM_JOB_NUM_NODES + 1)) <<'END' || fail "Not every node joined Ray."
import sys, time, ray
ray.init(logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
END
    echo "Ray is ready. For a tunnel: ssh -N -J LOGIN_NODE -L 8265:127.0.0.1:8265 $SLURMD_NODENAME"
    (($#)) || set -- sleep infinity
    exec "$@"
}

stop() {
    trap '' TERM
    # Signalling srun would kill the nodes before they had removed their cached shards.
    scancel --signal=TERM "$SLURM_JOB_ID" || true
    kill "$head" "$command" 2>/dev/null || true
    wait
}

# The head shares the first node with a worker, so it keeps to ports of its own.
ray_node --head --node-ip-address="$head_ip" --port=6379 --dashboard-host=127.0.0.1 \
    --num-cpus=0 --num-gpus=0 --min-worker-port=20000 --max-worker-port=20999 &
head=$!
# The other nodes have no copy of this script, so the function travels as text.
srun --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit --export=ALL bash -c "
    $(declare -f ray_node)
    ray_node --address=$address --num-cpus=\$SLURM_CPUS_ON_NODE --dashboard-agent-listen-port=0" &
run_when_ready "$@" &
command=$!
trap stop EXIT

# Whichever ends first ends the job, with its status: a run would wait for a lost node for ever.
wait -n
