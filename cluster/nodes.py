"""Placing work on particular nodes of the connected cluster."""

from collections.abc import Callable
from dataclasses import dataclass

ANSWERING_S = 120


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:6]})"


def on_this_node() -> dict[str, float]:
    """Resources that only the caller's node has. What reserves them is not lost with another."""
    import ray

    own = ray.get_runtime_context().get_node_id()
    (resources,) = (node["Resources"] for node in ray.nodes() if node["NodeID"] == own)
    return {name: 0.001 for name in resources if name.startswith("node:")}


def on_every_node[Answer](ask: Callable[[], Answer]) -> dict[Node, Answer | Exception]:
    """Needs no free CPU. A node that is lost meanwhile is left out."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(lambda: ask())  # Ray takes no `partial`
    asked = {
        node: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False))
        for node in live_nodes()
    }
    pending = {node: call.remote() for node, call in asked.items()}
    ray.wait([*pending.values()], num_returns=len(pending), timeout=ANSWERING_S)
    answers: dict[Node, Answer | Exception] = {}
    for node, answer in pending.items():
        try:
            answers[node] = ray.get(answer, timeout=0)
        except ray.exceptions.RayTaskError as error:
            answers[node] = RuntimeError(error.cause)
        except ray.exceptions.GetTimeoutError:
            answers[node] = TimeoutError(f"It did not answer in {ANSWERING_S} seconds.")
        except ray.exceptions.RayError as error:
            answers[node] = error
    return {node: answers[node] for node in live_nodes() if node in answers}


def live_nodes() -> list[Node]:
    import ray

    return [
        Node(
            node["NodeID"],
            node["NodeManagerAddress"],
            *(int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU")),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
