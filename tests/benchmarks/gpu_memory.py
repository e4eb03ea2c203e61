"""The most memory that a training step's tensors hold at once, counted on the CPU.

python -m tests.benchmarks.gpu_memory fusion mie 'mtla train.batch=[4,2]'
"""

import sys
import weakref
from contextlib import nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reid_models import training
from tests.benchmarks.training import endless_plan, walkers


class TensorMemory(TorchDispatchMode):
    """Counts what is made inside this context. Libraries' own workspaces are not seen."""

    def __init__(self):
        super().__init__()
        self.sizes, self.held, self.peak = {}, 0, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = {id(each) for each in _storages((args, kwargs))}
        result = func(*args, **kwargs or {})
        for storage in _storages(result):
            if id(storage) not in given and id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.held += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self.held)
        return result

    def _release(self, key):
        self.held -= self.sizes.pop(key)


def _storages(tree):
    return [each.untyped_storage() for each in tree_leaves(tree) if isinstance(each, Tensor)]


def estimated_gb(case, dataset, pieces):
    """Of a second step, when the optimiser has its state; in bf16, and with a GPU's operations."""
    plan = endless_plan(case, dataset, f"train.accumulate={pieces}", "train.precision=bf16")
    batch = plan.batches().read(0)
    with (
        patch.object(training, "cpu_kernels", nullcontext),
        TensorMemory() as memory,
    ):
        trainer = plan.trainer(plan.initial_model(), torch.device("cpu"))
        for _ in range(2):
            trainer.step(batch, 1e-4)
    return memory.peak / 1e9


if __name__ == "__main__":
    with walkers() as rendered:
        for name in sys.argv[1:]:
            cells = (f"N = {n}: {estimated_gb(name, rendered, n):.1f} GB" for n in (1, 4, 8))
            print(name, *cells, sep=" | ", flush=True)
