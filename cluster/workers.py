"""How many workers a cluster can hold, and what each of them reserves."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from cluster.errors import ClusterError

Device = Literal["auto", "cpu", "gpu"]
type WorkerCount = int | tuple[int, int] | None  # a pair is the fewest and the most

MOST_CPUS = {"cpu": 16, "gpu": 9}  # a GPU worker has one to drive it, and the rest decode
POOL_CPUS = {"cpu": 4, "gpu": 1}  # for each actor of a pool
UNLIMITED = 10**6


@dataclass(frozen=True)
class NodeGroup:
    cpus: int
    gpus: int
    count: int  # at most
    is_autoscaled: bool = False


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int  # each
    use_gpu: bool
    fewer: tuple[int, ...] = ()  # counts that will do while there is no room for more

    @property
    def counts(self) -> tuple[int, ...]:
        return (*self.fewer, self.count)

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": 1} if self.use_gpu else {})

    def only(self, count: int) -> Workers:
        return replace(self, count=count, fewer=())

    def is_free(self) -> bool:
        import ray

        free = ray.available_resources()
        return all(free.get(name, 0) >= min(self.counts) * n for name, n in self.bundle.items())

    def __str__(self) -> str:
        kind = "GPU" if self.use_gpu else "CPU"
        fewest = f"{min(self.fewer)} to " if self.fewer else ""
        return f"{fewest}{self.count} {kind} worker{'s' * (self.count != 1)}"


def cluster_nodes() -> list[NodeGroup]:
    """The most that the connected cluster can ever hold: its autoscaler's limits, or its nodes."""
    import ray
    from ray._private.state import state  # Ray has no public call for an autoscaler's limits

    autoscaler = state.get_cluster_config()
    if is_autoscaled := bool(autoscaler and autoscaler.node_group_configs):
        groups = [(group.resources, group.max_count) for group in autoscaler.node_group_configs]
    else:
        groups = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    return [
        NodeGroup(
            int(has.get("CPU", 0)),
            int(has.get("GPU", 0)),
            UNLIMITED if count < 0 else count,
            is_autoscaled,
        )
        for has, count in groups
    ]


def running_gpus() -> int:
    import ray

    return int(ray.cluster_resources().get("GPU", 0))


def running_cpus() -> int:
    import ray

    return int(ray.cluster_resources().get("CPU", 0))


def plan_pool(
    nodes: Sequence[NodeGroup], running_cpus: int, running_gpus: int, device: Device, tasks: int
) -> Workers:
    """Actors for independent tasks: one on each running GPU, or else on every few running cores."""
    one = plan_workers(nodes, running_gpus, 1, device, [1])
    cpus = min(one.cpus, POOL_CPUS["gpu" if one.use_gpu else "cpu"])
    room = sum(node.count * (node.gpus if one.use_gpu else node.cpus // cpus) for node in nodes)
    running = min(running_gpus, running_cpus) if one.use_gpu else running_cpus // cpus
    return Workers(max(min(room, running, tasks), 1), cpus, one.use_gpu)


def plan_trials(
    nodes: Sequence[NodeGroup],
    running_cpus: int,
    running_gpus: int,
    device: Device,
    workers: int,
    parallel: int | None,
    trials: int,
) -> tuple[Workers, int]:
    """Each trial's workers, and how many trials run at once: by default as many as fit now."""
    if parallel is None:
        one = plan_workers(nodes, running_gpus, workers, device, range(1, workers + 1))
        fitting = min(running_gpus, running_cpus) if one.use_gpu else running_cpus // one.cpus
        parallel = max(min(fitting // workers, trials), 1)
    try:
        all_of_them = plan_workers(nodes, running_gpus, workers * parallel, device, [])
    except ClusterError as error:
        raise ClusterError(f"{error} Or lower --parallel or --workers.") from error
    return replace(all_of_them, count=workers), parallel


def plan_run(
    nodes: Sequence[NodeGroup],
    running_gpus: int,
    wanted: WorkerCount,
    device: Device,
    allowed: Sequence[int],
) -> Workers:
    """Without a `wanted` count, a run on GPUs goes on as long as half of them are left."""
    if not isinstance(wanted, tuple):
        most = plan_workers(nodes, running_gpus, wanted, device, allowed)
        fewer = [] if wanted else [n for n in allowed if most.count / 2 <= n < most.count]
        return replace(most, fewer=tuple(fewer))
    counts = [n for n in allowed if wanted[0] <= n <= wanted[1]]
    sized = plan_workers(nodes, running_gpus, counts[0], device, allowed)
    for count in counts[1:]:  # nodes may yet be added by hand
        with suppress(ClusterError):
            sized = plan_workers(nodes, running_gpus, count, device, allowed)
    return replace(sized, count=counts[-1], fewer=tuple(counts[:-1]))


def plan_workers(
    nodes: Sequence[NodeGroup],
    running_gpus: int,
    wanted: int | None,
    device: Device,
    allowed: Sequence[int],
) -> Workers:
    """Without a `wanted` count: one CPU worker, or the largest `allowed` count of running GPUs."""
    use_gpu = device == "gpu" or (device == "auto" and any(n.gpus and n.count for n in nodes))

    def capacity(cpus: int) -> int:
        return sum(
            node.count * (min(node.cpus // cpus, node.gpus) if use_gpu else node.cpus // cpus)
            for node in nodes
        )

    fitting = [count for count in allowed if count <= capacity(1)]
    count = wanted or max((n for n in fitting if use_gpu and n <= running_gpus), default=1)
    if count > capacity(1):
        remedies = [f"use --workers {max(fitting)}"] if fitting else []
        remedies += ["use --device cpu"] if use_gpu else []
        remedies.append("set RAY_ADDRESS to a larger cluster")
        raise ClusterError(
            f"The cluster can never hold {Workers(count, 1, use_gpu)}: it has room for "
            f"{capacity(1)}. To go on, {', or '.join(remedies)}."
        )
    # Any more than a GPU's share of its node, and an autoscaler would add nodes beside idle GPUs.
    shares = [max(n.cpus // n.gpus, 1) for n in nodes if use_gpu and n.gpus and n.is_autoscaled]
    most = min([MOST_CPUS["gpu" if use_gpu else "cpu"], *shares])
    return Workers(count, max(c for c in range(1, most + 1) if capacity(c) >= count), use_gpu)
