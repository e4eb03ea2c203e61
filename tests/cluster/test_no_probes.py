"""The embedded Ray, with every connection, datagram and name look-up of its processes recorded."""

import ipaddress
import re
import shutil
import socket
import sys

import pytest

from tests.servers import name_server
from tests.support import GAITFUSE, gaitfuse, tiny
from tests.trees import write

ADDRESS = re.compile(r'sin6?_port=htons\(\d+\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')
# What a user's shell does not set.
UNSET = ["RAY_USAGE_STATS_ENABLED", "MLFLOW_DISABLE_TELEMETRY", "AWS_EC2_METADATA_DISABLED"]
UNSET += ["HF_HUB_OFFLINE", "CI", "PYTEST_CURRENT_TEST"]  # MLflow is quiet under the last two
OWN_RESOLVER = ["unshare", "--mount", "sh", "-c"]
OWN_RESOLVER += ['mount --bind resolv.conf /etc/resolv.conf && exec "$@"', "sh"]
TRACING = ["strace", "--seccomp-bpf", "-f", "-s200", "-o", "trace"]
TRACING += ["-e", "trace=connect,sendto,sendmsg,sendmmsg", "-e", "signal=none"]


@pytest.fixture
def contacts(tmp_path):
    """Runs a command, and returns the addresses that it reached for and the names it looked up."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not shutil.which("strace"):
        pytest.skip("needs strace, and a network namespace with nothing but loopback")
    write(tmp_path / "resolv.conf", "nameserver 127.0.0.1\n")

    def run(*command):
        unset = [f"--unset={name}" for name in UNSET]
        with name_server() as names:
            result = gaitfuse(
                *unset, *OWN_RESOLVER, *TRACING, *command, cwd=tmp_path, program="env"
            )
        assert result.returncode == 0, result.stderr
        trace = (tmp_path / "trace").read_text(errors="replace")
        hosts = map(ipaddress.ip_address, ADDRESS.findall(trace))
        return [getattr(host, "ipv4_mapped", None) or host for host in hosts], names

    return run


def test_a_contact_and_a_look_up_are_both_seen(contacts):
    script = """
import contextlib, socket
socket.socket().connect_ex(("127.0.0.2", 9))
with contextlib.suppress(socket.gaierror):
    socket.getaddrinfo("telemetry.example.", 443)
"""
    hosts, names = contacts(sys.executable, "-c", script)
    assert set(map(str, hosts)) == {"127.0.0.1", "127.0.0.2"}
    assert names == {"telemetry.example"}


@pytest.mark.ray
def test_data_train_and_tune_contact_nobody(contacts, source, tmp_path):
    write(tmp_path / "study.yaml", "recipe: gaitset\nvary: {optimizer.lr: {choices: [0.1]}}")
    study = ["tune", "study.yaml", "--data", "data", "--trials", 1, "--workers", 2]
    hosts, names = contacts(GAITFUSE, "prepare", source, "data")
    assert names == set()
    more_hosts, names = contacts(GAITFUSE, *study, *tiny("gaitset"))
    assert names == set()
    contacted = hosts + more_hosts
    assert len(contacted) > 50
    assert {host for host in contacted if not host.is_loopback} == set()
