"""One machine's workers meet through a file: PyTorch's TCP store listens on every interface."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig


@dataclass
class FileRendezvous(TorchConfig):
    """Its `init_method` is a file:// address, which Ray's own backend refuses."""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        count = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend_config, rank, count)
                for rank in range(count)
            ]
        )


def _join(config: TorchConfig, rank: int, count: int) -> None:
    timeout = timedelta(seconds=config.timeout_s)
    dist.init_process_group(config.backend, config.init_method, timeout, count, rank)
