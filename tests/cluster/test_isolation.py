"""The embedded Ray on a machine with a network: nobody else can reach it, and it leaves nothing."""

import ipaddress
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.servers import kill_with_children
from tests.support import gaitfuse, tiny

pytestmark = pytest.mark.ray

# An interface that leads nowhere, so that Ray has another address than loopback to choose.
NETWORK = """
ip link set lo up && ip link add eth0 type veth peer eth1 && ip address add 192.0.2.1/24 dev eth0 &&
ip link set eth0 up && ip link set eth1 up && ip route add default dev eth0 && exec "$@"
"""
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", NETWORK, "sh"]
TRAINING = """
import sys
import ray, ray.train.torch  # before gaitfuse, as a user's script may
from jobs.train import train
train("gaitset", sys.argv[1], sys.argv[2:], workers=2, device="cpu")
"""


def listening(pid):
    """From the kernel's table for that process's network namespace."""
    found = set()
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            words, _, port = local.partition(":")
            packed = b"".join(
                bytes.fromhex(words[i : i + 8])[::-1] for i in range(0, len(words), 8)
            )
            found |= {(ipaddress.ip_address(packed), int(port, 16))} if state == "0A" else set()
    return found


def test_only_loopback_is_listened_on_and_no_folder_is_left(dataset, tmp_path):
    if (
        not shutil.which("ip")
        or gaitfuse(*OWN_NETWORK[1:], "true", cwd=tmp_path, program="unshare").returncode
    ):
        pytest.skip("needs iproute2 and a network namespace")
    settings = tiny("gaitset", "train.steps=40")
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as temporary:
        command = subprocess.Popen(
            [*OWN_NETWORK, sys.executable, "-c", TRAINING, dataset.path, *settings],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": temporary},
        )
        sockets, modes, tokens, deadline = set(), {}, set(), time.monotonic() + 300
        try:
            while command.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
                with suppress(OSError, psutil.Error):
                    sockets |= listening(command.pid)
                    for path in Path(temporary).iterdir():
                        modes[path.name] = stat.S_IMODE(path.stat().st_mode)
                    servers = (
                        p
                        for p in psutil.Process(command.pid).children()
                        if p.name() == "gcs_server"
                    )
                    tokens |= {len(each.environ().get("RAY_AUTH_TOKEN", "")) for each in servers}
        finally:
            if command.poll() is None:
                kill_with_children(command)
        ours = {name: mode for name, mode in modes.items() if name.startswith(("gaitfuse", "ray"))}
        left = set(ours) & set(os.listdir(temporary))  # noqa: PTH208
    assert (command.returncode, len(sockets) > 8, 64 in tokens) == (0, True, True)
    assert [each for each in sockets if not each[0].is_loopback] == []
    assert (set(ours.values()), left) == ({0o700}, set())
