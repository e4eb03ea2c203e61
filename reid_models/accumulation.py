"""Gradient accumulation that gives the whole batch's gradients, in less memory.

Triplets and contrastive negatives span the batch, so the losses must see all of it. The heavy
parts of a model therefore keep only their outputs, and run again when their gradients arrive.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from reid_models.models.backbone import Pretrained
from reid_models.models.base import ClipByClip

type Forward = Callable[..., Any]
type MakeContext = Callable[[], AbstractContextManager[Any]]


@contextmanager
def accumulating(model: nn.Module, pieces: int, context: MakeContext) -> Iterator[None]:
    """For one forward pass, which runs inside `context()`. The model is left as it was."""
    forwards = dict(_lean_forwards(model, pieces, context)) if pieces > 1 else {}
    for part, forward in forwards.items():
        part.forward = forward
    try:
        yield
    finally:
        for part in forwards:
            del part.forward


def _lean_forwards(
    module: nn.Module, pieces: int, context: MakeContext
) -> Iterator[tuple[nn.Module, Forward]]:
    if isinstance(module, ClipByClip) and not _batch_norms(module):
        yield module, partial(_in_pieces, _recomputed(module, context), pieces)
    elif isinstance(module, Pretrained):
        # A batch norm must see the whole batch, so the network is cut by depth instead.
        for block in _blocks(module.network):
            yield block, _recomputed(block, context)
    else:
        for child in module.children():
            yield from _lean_forwards(child, pieces, context)


def _in_pieces(forward: Forward, pieces: int, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
    clips = min(map(len, inputs))  # an input has a row for each clip, or for each frame
    pieces = min(pieces, clips)
    sizes = [end - start for start, end in pairwise(clips * n // pieces for n in range(pieces + 1))]
    split = (each.split([size * len(each) // clips for size in sizes]) for each in inputs)
    outputs = [forward(*piece) for piece in zip(*split, strict=True)]
    if isinstance(outputs[0], Tensor):
        return torch.cat(outputs)
    return tuple(map(torch.cat, zip(*outputs, strict=True)))


def _recomputed(part: nn.Module, context: MakeContext) -> Forward:
    def first_and_second_pass() -> tuple[AbstractContextManager[Any], ...]:
        return nullcontext(), _second_pass(part, context)

    return partial(checkpoint, part.forward, use_reentrant=False, context_fn=first_and_second_pass)


@contextmanager
def _second_pass(part: nn.Module, context: MakeContext) -> Iterator[None]:
    """The running statistics have seen this batch, so this time copies of them are updated."""
    kept = [(norm, *named) for norm in _batch_norms(part) for named in norm.named_buffers()]
    for norm, name, buffer in kept:
        setattr(norm, name, buffer.clone())
    try:
        with context():
            yield
    finally:
        for norm, name, buffer in kept:
            setattr(norm, name, buffer)


def _blocks(network: nn.Module) -> Iterator[nn.Module]:
    for child in network.children():
        if isinstance(child, nn.Sequential | nn.ModuleList):
            yield from _blocks(child)
        elif list(child.children()):
            yield child


def _batch_norms(module: nn.Module) -> list[nn.Module]:
    return [each for each in module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
