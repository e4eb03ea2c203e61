"""The training step: the same on one device and under DDP."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from reid_models.accumulation import accumulating
from reid_models.augment import AugmentConfig, augment
from reid_models.batch import Batch
from reid_models.cpu_kernels import cpu_kernels
from reid_models.cuda_graph import GraphedStep, Step
from reid_models.distributed import GlobalBatchNorm, worker_count
from reid_models.losses import LossConfig, compute_losses
from reid_models.optimizer import OptimizerConfig
from reid_models.precision import Precision, place


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        augmentation: AugmentConfig,
        loss: LossConfig,
        optimizer: OptimizerConfig,
        device: torch.device,
        precision: Precision,
        cuda_graph: bool = True,
        pieces: int = 1,
    ) -> None:
        self.augmentation, self.loss, self.pieces = augmentation, loss, pieces
        self.device, self.autocast = device, place(model, device, precision)
        self.optimizer = optimizer.build(model)
        self.is_distributed = worker_count() > 1
        self.model = model
        if self.is_distributed:
            # Global batch norm keeps the buffers equal, so there is nothing to broadcast.
            self.model = DistributedDataParallel(
                model, forward_sync_buffers=False, gradient_as_bucket_view=True
            )
        self.model.train()
        self.update: Step = self._update
        if cuda_graph and device.type == "cuda" and not self.is_distributed and pieces == 1:
            self.update = GraphedStep(self._update)

    def step(self, batch: Batch, rate: float) -> dict[str, Tensor]:
        """Updates the weights and returns this worker's losses, without waiting for the device."""
        for group in self.optimizer.param_groups:
            group["lr"].fill_(rate * group["lr_scale"])
        return self.update(batch)

    def optimizer_state(self) -> dict[str, Tensor]:
        state = self.optimizer.state_dict()["state"]
        return {
            f"{number}.{name}": each for number in state for name, each in state[number].items()
        }

    def restore(self, optimizer_state: dict[str, Tensor]) -> None:
        parameters = [each for group in self.optimizer.param_groups for each in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in optimizer_state.items():
            number, _, name = key.partition(".")
            if value.shape == (parameter := parameters[int(number)]).shape:
                value = torch.empty_like(parameter).copy_(
                    value
                )  # fused steps need its memory layout
            state.setdefault(int(number), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

    @contextmanager
    def _kernels(self) -> Iterator[None]:
        with cpu_kernels(self.device), GlobalBatchNorm() if self.is_distributed else nullcontext():
            yield

    def _update(self, batch: Batch) -> dict[str, Tensor]:
        batch = augment(batch.as_floats(), self.augmentation)
        self.optimizer.zero_grad()
        with self.autocast, self._kernels(), accumulating(self.model, self.pieces, self._kernels):
            outputs = self.model(batch)
        with cpu_kernels(self.device):
            losses = compute_losses(outputs, batch, self.loss)
            losses["total"].backward()
        self.optimizer.step()
        return {name: value.detach() for name, value in losses.items()}
