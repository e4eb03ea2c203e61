"""Real servers on loopback, which can be killed and started again."""

import json
import os
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

KEY, SECRET = "test", "not-a-real-secret"
SERVICES = [
    f"{name}.port{grpc}" for name in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")
]
STARTING_S = 180


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


def kill_with_children(command):
    """As when the machine loses power."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(command.pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    command.wait()


class Server:
    """`probe` raises until the server is ready."""

    def __init__(self, command, folder, environment, probe):
        self.command, self.folder, self.probe = [*map(str, command)], folder, probe
        self.environment = {name: str(value) for name, value in environment.items()}
        folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | self.environment | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        deadline = time.monotonic() + STARTING_S
        try:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(Exception):
                    self.probe()
                    return self
                time.sleep(0.3)
            raise RuntimeError(f"{self.command[0]} did not start:\n{self.log()[-3000:]}")
        except BaseException:
            self.kill()
            raise

    def kill(self):
        if self.process.poll() is None:
            kill_with_children(self.process)

    def log(self):
        return (self.folder / "log").read_text()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


@contextmanager
def seaweedfs(folder):
    """With a bucket `bucket`. The server's `environment` holds its address and credentials."""
    import s3fs  # the GPU tests run without it

    ports = dict(zip(SERVICES, free_ports(len(SERVICES)), strict=True))
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=60"]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def make_bucket():
        socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
        client = s3fs.S3FileSystem(
            endpoint_url=settings["AWS_ENDPOINT_URL"],
            key=KEY,
            secret=SECRET,
            skip_instance_cache=True,
        )
        client.makedirs("bucket", exist_ok=True)
        client.pipe("bucket/ready", b"yes")

    server = Server(command, folder, settings, make_bucket)
    identity = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with server:
        yield server


@contextmanager
def name_server():
    """Answers "no such name" on loopback's port 53. Yields the set of names asked for."""
    names = set()

    class Refusal(socketserver.BaseRequestHandler):
        def handle(self):
            query, connection = self.request
            labels, rest = [], query[12:]  # past the header, each label follows its length
            while length := rest[0]:
                labels.append(rest[1 : 1 + length].decode())
                rest = rest[1 + length :]
            names.add(".".join(labels))
            connection.sendto(query[:2] + b"\x81\x83" + query[4:], self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 53), Refusal) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield names
        finally:
            server.shutdown()
