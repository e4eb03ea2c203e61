"""A whole cluster on loopback: two Ray nodes that share nothing but S3 and an MLflow server.

python -m tests.local_cluster [FOLDER]
"""

import os
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

from tests.servers import Server, free_ports, seaweedfs

BIN = Path(sys.executable).parent
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which means loopback
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "GLOO_SOCKET_IFNAME": "lo",
}
# `ray start` would trade 127.0.0.1 for the machine's address, or else refuse to join a cluster.
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
services.get_node_ip_address = lambda address=None: "127.0.0.1"
ray_constants.ENABLE_RAY_CLUSTER = True
main()
"""


class LocalCluster:
    def __init__(self, folder, stack, node_environment):
        self.folder, self.stack, self.nodes = folder, stack, []
        self.gcs_port, dashboard_port, tracker_port = free_ports(3)
        self.s3 = stack.enter_context(seaweedfs(folder / "s3"))
        self.address = f"http://127.0.0.1:{dashboard_port}"
        self.environment = self.s3.environment | {
            "RAY_API_SERVER_ADDRESS": self.address,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "GAITFUSE_STORAGE": "s3://bucket/gaitfuse",
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{tracker_port}",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }
        self.node_environment = self.environment | QUIET | node_environment(self.environment)
        del self.node_environment["GAITFUSE_STORAGE"]  # `submit` brings it along
        self.tracker = Server(
            [
                *(BIN / "mlflow", "server", "--host=127.0.0.1", f"--port={tracker_port}"),
                *("--workers=1", f"--backend-store-uri=sqlite:///{folder}/mlflow/mlflow.db"),
                "--artifacts-destination=s3://bucket/mlflow",
            ],
            folder / "mlflow",
            self.environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            lambda: urlopen(f"http://127.0.0.1:{tracker_port}/health", timeout=5).close(),
        )
        stack.enter_context(self.tracker)
        self.add_node("--head", f"--port={self.gcs_port}", f"--dashboard-port={dashboard_port}")
        self.add_node()

    def add_node(self, *head, **environment):
        """With one CPU, no internet, and its own home, scratch and cache."""
        # Short, since it holds sockets.
        home = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="gf-", dir="/tmp")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes metadata addresses
        own = {"HOME": home, "TMPDIR": home, "HF_HOME": home / "hub", "HF_HUB_CACHE": home / "hub"}
        own |= {"GAITFUSE_CACHE": home / "cache", "PATH": f"{BIN}:{os.environ['PATH']}"}
        command = [sys.executable, "-c", RAY_ON_LOOPBACK, "start", "--block", "--num-cpus=1"]
        command += [*head, f"--ray-client-server-port={free_ports(1)[0]}"] if head else []
        command += [] if head else [f"--address=127.0.0.1:{self.gcs_port}"]
        command += ["--node-ip-address=127.0.0.1", f"--temp-dir={home}/ray"]
        command += ["--dashboard-agent-listen-port=0", f"--object-store-memory={2**29}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--disable-usage-stats"]
        node = Server(
            command,
            home,
            self.node_environment | own | {"HF_HUB_OFFLINE": "1"} | environment,
            lambda: "Ray runtime started" in node.log() or 1 / 0,
        )
        self.nodes.append(self.stack.enter_context(node))
        return node


@contextmanager
def local_cluster(folder, node_environment=lambda shared: {}):
    with ExitStack() as stack:
        yield LocalCluster(Path(folder), stack, node_environment)


def main():
    if not shutil.which("weed"):
        sys.exit("This needs SeaweedFS's `weed` on the PATH. conda-forge has it, as `seaweedfs`.")
    folder = Path(sys.argv[1] if sys.argv[1:] else "gaitfuse-runs/cluster").resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting SeaweedFS, MLflow and two Ray nodes.", flush=True)
    with suppress(KeyboardInterrupt), local_cluster(folder) as cluster:
        settings = folder / "env"
        settings.touch(mode=0o600)
        lines = (f"export {name}={shlex.quote(v)}\n" for name, v in cluster.environment.items())
        settings.write_text("".join(lines))
        print(
            f"Ready. In another terminal:\n\n  source {BIN}/activate\n  source {settings}\n"
            "  gaitfuse submit -- doctor\n\n"
            f"S3 is s3://bucket, and MLflow is at {cluster.environment['MLFLOW_TRACKING_URI']}."
            f"\nCtrl-C ends all of it. The bucket and the runs stay in {folder}.",
            flush=True,
        )
        while True:
            time.sleep(60)


if __name__ == "__main__":
    main()
