"""mAP and CMC from the ranks of the true matches. NumPy only, so that scoring starts fast."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Metrics:
    """As fractions."""

    mAP: float
    mAP_trapezoid: float
    rank1: float
    rank5: float
    rank10: float
    rank20: float

    def metrics(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Metrics)}


@dataclass(frozen=True)
class QueryResult:
    average_precision: float
    trapezoid_precision: float  # as the official MARS code computes it
    first_match: int  # its rank, from 1


def ranks_of(match_scores: NDArray[np.floating], wrong: NDArray[np.floating]) -> NDArray[np.intp]:
    """The matches' ranks from 1, best first, given the similarities of the wrong answers.

    A wrong answer that ties with a match ranks ahead of it, so that neither collapsed embeddings
    nor the order of the gallery can flatter a score.
    """
    ascending = np.sort(match_scores)
    rivals = wrong[wrong >= ascending[0]]  # mostly a small part of the gallery
    rivals.sort()
    behind = rivals.searchsorted(ascending[::-1])
    return np.arange(len(rivals) + 1, len(rivals) + 1 + len(behind)) - behind


def judge(ranks_by_query: Sequence[NDArray[np.intp]]) -> list[QueryResult]:
    ranks, counts = np.concatenate(ranks_by_query), np.array([*map(len, ranks_by_query)])
    starts = counts.cumsum() - counts
    hits = np.arange(1, len(ranks) + 1) - starts.repeat(counts)
    precision = hits / ranks
    precision_before = np.where(ranks > 1, (hits - 1) / np.maximum(ranks - 1, 1), 1.0)
    means = (
        np.add.reduceat([precision, (precision + precision_before) / 2], starts, axis=1) / counts
    )
    return list(map(QueryResult, *means.tolist(), ranks[starts].tolist(), strict=True))


def summarise(results: Sequence[QueryResult], weights: Sequence[float]) -> Metrics:
    means = {name: np.average(each, weights=weights) for name, each in per_query(results).items()}
    return Metrics(**{name: round(float(mean), 12) for name, mean in means.items()})


def per_query(results: Sequence[QueryResult]) -> dict[str, NDArray[np.float64]]:
    """For each metric, the values whose mean it is."""
    first_matches = np.array([result.first_match for result in results])
    return {
        "mAP": np.array([result.average_precision for result in results]),
        "mAP_trapezoid": np.array([result.trapezoid_precision for result in results]),
        **{f"rank{rank}": (first_matches <= rank).astype(float) for rank in (1, 5, 10, 20)},
    }
