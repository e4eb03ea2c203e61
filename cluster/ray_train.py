"""One Ray Train run, without the helper processes that ours has no use for."""

import os
import secrets
import tempfile
from collections.abc import Callable
from typing import Any

from ray.train.torch import TorchTrainer
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig

from cluster.isolation import RENDEZVOUS
from cluster.rendezvous import FileRendezvous
from cluster.workers import Workers

SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # a failure, or the end, waits for one such poll
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# One serves Ray Data shards. The other tidies up after a controller that is killed, which ours is
# not, and needs a dashboard that every node can reach.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


def run_on_workers(work: Callable[[], None], workers: Workers, may_wait: bool) -> None:
    """Raises at the first failure. Finding no room is a failure too, unless `may_wait`."""
    os.environ.update(SETTINGS | dict(os.environ))
    scaling = ScalingConfig(
        num_workers=workers.count, use_gpu=workers.use_gpu, resources_per_worker=workers.bundle
    )
    failures = FailureConfig(
        max_preemption_failures=0, controller_failure_limit=-1 if may_wait else 0
    )
    folder = os.environ.get(RENDEZVOUS)
    with tempfile.TemporaryDirectory(prefix="gaitfuse-", dir=folder) as scratch:
        run: Any = RunConfig(name="gaitfuse", storage_path=scratch, failure_config=failures)
        meeting = None
        if folder:
            file = (
                f"file://{folder}/rendezvous-{secrets.token_hex(4)}"  # each group needs a new one
            )
            meeting = FileRendezvous("nccl" if workers.use_gpu else "gloo", file)
        # Ray Train counts the parameters of its function, and would pass `work` a configuration.
        _LeanTrainer(
            lambda: work(), torch_config=meeting, scaling_config=scaling, run_config=run
        ).fit()


class _LeanTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if type(each).__name__ not in UNUSED_CALLBACKS]
