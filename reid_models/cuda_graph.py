"""Replaying a training step as one CUDA graph, since a fast GPU otherwise waits for Python."""

from collections.abc import Callable

import torch
from torch import Tensor

from data_prep.errors import InputError, first_line
from reid_models.batch import Batch

type Step = Callable[[Batch], dict[str, Tensor]]

WARM_UP_STEPS = 3  # in which the optimiser's state and the libraries' workspaces are made


class GraphedStep:
    """Calls `step`, which must keep its shapes and never wait for the device."""

    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                losses = self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return losses
        if self.calls == WARM_UP_STEPS + 1:
            self._record(batch)
        for name, tensor in batch.tensors().items():
            getattr(self.input, name).copy_(tensor)
        self.graph.replay()
        return {name: loss.clone() for name, loss in self.output.items()}

    def _record(self, batch: Batch) -> None:
        self.input = Batch(**{name: tensor.clone() for name, tensor in batch.tensors().items()})
        try:
            # Thread-local, because the prefetching thread goes on pinning memory.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.output = self.step(self.input)
        except torch.OutOfMemoryError:
            raise  # its remedy is another
        except RuntimeError as error:
            raise InputError(
                f"The training step cannot be recorded as a CUDA graph "
                f"({first_line(error)}). Set train.cuda_graph=false."
            ) from error
