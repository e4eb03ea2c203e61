"""The embedded Ray, with every connection and datagram of its processes traced."""

import ipaddress
import re
import shutil
import socket

import pytest

from tests.support import GAITFUSE, gaitfuse, tiny
from tests.trees import write

ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')
DNS = "53"
# What a user's shell does not set.
UNSET = ["RAY_USAGE_STATS_ENABLED", "MLFLOW_DISABLE_TELEMETRY", "AWS_EC2_METADATA_DISABLED"]
UNSET += ["HF_HUB_OFFLINE", "CI", "PYTEST_CURRENT_TEST"]  # MLflow is quiet under the last two


@pytest.mark.ray
def test_data_train_and_tune_contact_nobody(source, tmp_path):
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not shutil.which("strace"):
        pytest.skip("needs strace, and a network namespace with nothing but loopback")
    write(tmp_path / "study.yaml", "recipe: gaitset\nvary: {optimizer.lr: {choices: [0.1]}}")
    study = ["tune", "study.yaml", "--data", "data", "--trials", 1, "--workers", 2]
    for command in (["prepare", source, "data"], [*study, *tiny("gaitset")]):
        tracing = ["strace", "--seccomp-bpf", "-f", "-s200", "-A", "-o", "trace"]
        tracing += ["-e", "trace=connect,sendto,sendmsg,sendmmsg", "-e", "signal=none"]
        unset = [f"--unset={name}" for name in UNSET]
        result = gaitfuse(*unset, *tracing, GAITFUSE, *command, cwd=tmp_path, program="env")
        assert result.returncode == 0, result.stderr
    trace = (tmp_path / "trace").read_text(errors="replace")
    contacted = [(port, ipaddress.ip_address(host)) for port, host in ADDRESS.findall(trace)]
    assert len(contacted) > 50
    outside = {
        (port, str(host))
        for port, host in contacted
        if not (getattr(host, "ipv4_mapped", None) or host).is_loopback
    }
    assert {each for each in outside if each[0] != DNS} == set()
    # A request by name would get no further than its look-up. PyTorch's rendezvous makes some.
    askers = {line.split()[0] for line in trace.splitlines() if f"htons({DNS})" in line}
    print(len(askers), outside)
