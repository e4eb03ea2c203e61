"""MTLA's token alignment (equations 17 to 21), without holding all the similarities at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from reid_models.distributed import gather

LOWEST_TEMPERATURE = 0.02  # keeps exp(similarity / temperature) well inside float32's range
SIMILARITIES_AT_ONCE = {"cpu": 2**21, "cuda": 2**27}


def alignment_loss(
    appearance: Tensor, gait: Tensor, people: Tensor, sigma: float, upsilon: float
) -> Tensor:
    """Tokens are this worker's, (B, k, d). `people` labels the global batch."""
    appearance, gait = F.normalize(appearance, dim=2), gather(F.normalize(gait, dim=2))
    to_gait, to_appearance = map(gather, tracklet_similarities(appearance, gait, sigma))
    own = torch.arange(len(people), device=people.device)
    not_a_negative = (people[:, None] == people[None, :]) & (own[:, None] != own[None, :])

    def info_nce(scores: Tensor) -> Tensor:
        return F.cross_entropy((scores / upsilon).masked_fill(not_a_negative, -torch.inf), own)

    return info_nce(to_gait) + info_nce(to_appearance.T)  # equations 20 and 21


def tracklet_similarities(first: Tensor, second: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """s(first[i], second[j]) and s(second[j], first[i]), each at [i, j], for unit tokens."""
    by_first, by_second = _PooledSimilarities.apply(first / sigma, second)

    def pool(scores: Tensor) -> Tensor:  # equation 19
        return sigma * (F.softmax(scores, dim=2) * scores).sum(dim=2)

    return pool(by_first), pool(by_second)


@contextmanager
def _as_precise_as_convolutions() -> Iterator[None]:
    """Lets a GPU multiply in TF32 during a bf16 run, whose tokens have fewer digits than that."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


class _PooledSimilarities(torch.autograd.Function):
    """Equation 18, along both axes of each pair's similarities M, all in units of sigma.

    Both directions share M and exp(M). The backward pass makes them again, a few pairs
    at a time, so that only (pairs, k) numbers are kept.
    """

    @staticmethod
    @_as_precise_as_convolutions()
    def forward(ctx: Any, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        pairs = (len(first), len(second))
        by_row, row_total = (first.new_empty(*pairs, first.shape[1]) for _ in range(2))
        by_column, column_total = (first.new_empty(*pairs, second.shape[1]) for _ in range(2))
        for at in _chunks(first, second):
            similarities = _similarities(first, second, at)
            weights = similarities.exp()
            row_total[at], column_total[at] = weights.sum(dim=2), weights.sum(dim=1)
            weights *= similarities
            by_row[at], by_column[at] = weights.sum(dim=2), weights.sum(dim=1)
        by_row /= row_total
        by_column /= column_total
        ctx.save_for_backward(first, second, by_row, row_total, by_column, column_total)
        return by_row, by_column

    @staticmethod
    @_as_precise_as_convolutions()
    def backward(ctx: Any, to_rows: Tensor, to_columns: Tensor) -> tuple[Tensor, Tensor]:
        first, second, by_row, row_total, by_column, column_total = ctx.saved_tensors
        # d pooled / dM = exp(M) / total * (1 - pooled + M)
        row_slope, column_slope = to_rows / row_total, to_columns / column_total
        row_offset, column_offset = row_slope * (1 - by_row), column_slope * (1 - by_column)
        to_first, to_second = torch.zeros_like(first), torch.zeros_like(second)
        for at in _chunks(first, second):
            similarities = _similarities(first, second, at)
            gradient = (row_slope[at][:, :, None] + column_slope[at][:, None]).mul_(similarities)
            gradient.add_(row_offset[at][:, :, None]).add_(column_offset[at][:, None])
            gradient *= similarities.exp_()
            one, several = at
            to_first[one] += (gradient @ second[several]).sum(dim=0)
            to_second[several] += gradient.mT @ first[one]
        return to_first, to_second


def _chunks(first: Tensor, second: Tensor) -> Iterator[tuple[int, slice]]:
    step = max(1, SIMILARITIES_AT_ONCE[first.device.type] // (first.shape[1] * second.shape[1]))
    for one in range(len(first)):
        for start in range(0, len(second), step):
            yield one, slice(start, start + step)


def _similarities(first: Tensor, second: Tensor, at: tuple[int, slice]) -> Tensor:
    """Equation 17: (pairs, first's tokens, second's tokens)."""
    others = second[at[1]]
    return torch.bmm(first[at[0]].expand(len(others), -1, -1), others.mT)
