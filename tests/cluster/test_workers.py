import json
import socket

import pytest

from cluster.errors import ClusterError
from cluster.workers import NodeGroup, Workers, plan_run, plan_workers
from tests.support import gaitfuse
from tests.trees import write

COUNTS = [1, 2, 4, 8, 16, 32]
LAPTOP = [NodeGroup(cpus=6, gpus=0, count=1)]
GPUS = [NodeGroup(cpus=4, gpus=0, count=1), NodeGroup(cpus=6, gpus=3, count=2)]


@pytest.mark.parametrize(
    ("nodes", "wanted", "device", "expected"),
    [
        (LAPTOP, None, "auto", Workers(1, 6, False)),
        (LAPTOP, 4, "auto", Workers(4, 1, False)),
        (GPUS, None, "auto", Workers(4, 3, True)),
        ([NodeGroup(8, 1, count=10**6)], None, "auto", Workers(4, 8, True)),
        (GPUS, 1, "gpu", Workers(1, 6, True)),
        (GPUS, 4, "cpu", Workers(4, 3, False)),
        ([*LAPTOP, NodeGroup(8, 1, count=0)], 2, "auto", Workers(2, 3, False)),
    ],
)
def test_workers_fit_the_nodes(nodes, wanted, device, expected):
    assert plan_workers(nodes, 6, wanted, device, COUNTS) == expected


@pytest.mark.parametrize(
    ("nodes", "wanted", "device", "message"),
    [
        (LAPTOP, 8, "auto", "room for 6.*--workers 4"),
        (LAPTOP, None, "gpu", "room for 0.*--device cpu"),
        (GPUS, 8, "auto", "8 GPU workers: it has room for 6"),
    ],
)
def test_what_can_never_fit_is_refused(nodes, wanted, device, message):
    with pytest.raises(ClusterError, match=message):
        plan_workers(nodes, 6, wanted, device, COUNTS)


@pytest.mark.parametrize(
    ("nodes", "wanted", "expected"),
    [
        (GPUS, None, Workers(4, 3, True, fewer=(2,))),
        (GPUS, 4, Workers(4, 3, True)),
        ([NodeGroup(32, 8, 4, is_autoscaled=True)], (4, 8), Workers(8, 4, True, fewer=(4,))),
        (GPUS, (1, 3), Workers(2, 6, True, fewer=(1,))),
        (LAPTOP, None, Workers(1, 6, False)),
        (LAPTOP, (2, 16), Workers(16, 1, False, fewer=(2, 4, 8))),
    ],
)
def test_an_elastic_run_takes_only_counts_that_divide_the_batch(nodes, wanted, expected):
    assert plan_run(nodes, 6, wanted, "auto", COUNTS) == expected


def test_a_cluster_that_does_not_answer_is_reported(source, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        result = gaitfuse("prepare", source, "data", cwd=tmp_path, timeout=60, RAY_ADDRESS=address)
    assert result.returncode == 2
    assert f"Cannot join the Ray cluster at RAY_ADDRESS={address}" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.ray
def test_doctor_reports_unwritable_storage_among_its_other_checks(dataset, tmp_path):
    storage = write(tmp_path / "a file", "") / "runs"
    how = ["--data", dataset.path, "--storage", storage, "--json"]
    result = gaitfuse("doctor", *how, cwd=tmp_path)
    problems = {check["subject"]: check["problem"] for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == 2
    assert "a file" in problems[f"{storage} is writable"]
    assert problems["Dataset 1 is whole"] == ""
