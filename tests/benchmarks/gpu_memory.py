"""The most memory that tensors hold at once, counted on any device, even one that holds no data."""

import weakref

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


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
