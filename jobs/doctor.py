"""`gaitfuse doctor`: every check that a job would make, all reported at once."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cluster.nodes import Node, live_nodes
from cluster.session import ray_session
from cluster.workers import Device, cluster_nodes, plan_workers, running_gpus
from data_prep.dataset import Dataset
from data_prep.storage import Location
from jobs.divisions import Data
from jobs.preflight import Check, Needs, has_several_nodes, node_checks, sharing_checks
from jobs.tracking import Tracker
from jobs.workspace import storage_folder


@dataclass(frozen=True)
class DoctorResult:
    nodes: list[Node]
    checks: list[Check]
    exit_code: int  # 2 if a job would be refused


def doctor(
    data: Data = (),
    *,
    workers: int = 1,
    device: Device = "auto",
    storage: str | Path | None = None,
) -> DoctorResult:
    """Examines the cluster at RAY_ADDRESS, or this machine."""
    reads: list[Location] = []
    writes: list[Location] = []

    def open_dataset(location: str | Path) -> None:
        (dataset := Dataset(location)).check_shards()
        reads.append(dataset.path)

    def fit_workers() -> None:
        plan_workers(cluster_nodes(), running_gpus(), workers, device, range(1, workers + 1))

    checks = [
        Check.of(f"Dataset {number} is whole", partial(open_dataset, each))
        for number, each in enumerate([data] if isinstance(data, str | Path) else data, 1)
    ]
    checks.append(Check.of("The storage answers", lambda: writes.append(storage_folder(storage))))
    checks += [Check.of("The tracker answers", lambda: Tracker(writes[0]))] if writes else []
    needs = Needs(reads, writes, tracker=True)
    with ray_session():
        checks.append(Check.of(f"--workers {workers} fits, now or once scaled up", fit_workers))
        checks += sharing_checks(needs) if has_several_nodes() else []
        checks += node_checks(needs)
        nodes = live_nodes()
    return DoctorResult(nodes, checks, 2 * any(c.problem and c.is_fatal for c in checks))
