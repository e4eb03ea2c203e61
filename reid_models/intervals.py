"""How sure a score or a lead is, with people as the sample."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reid_models.scores import Weighted


@dataclass(frozen=True)
class Lead:
    """A mean difference, with its 95% interval over people."""

    mean: float
    low: float
    high: float

    @property
    def is_within_noise(self) -> bool:
        return self.low <= 0 <= self.high

    def __str__(self) -> str:
        noise = ", within noise" * self.is_within_noise
        return f"{100 * self.mean:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f}{noise})"


def interval(weighted: Weighted, values: NDArray[np.float64]) -> tuple[float, float] | None:
    """The 95% t interval of a weighted mean, with people and not trials as the sample."""
    people = np.unique([trial.query.person for trial, _ in weighted], return_inverse=True)[1]
    if people.max() == 0:
        return None
    weights = np.array([weight for _, weight in weighted])
    mean = float(np.average(values, weights=weights))
    reach = _reach(np.bincount(people, weights * (values - mean)) / weights.sum())
    return max(mean - reach, 0.0), min(mean + reach, 1.0)


def lead(first: Mapping[str, float], second: Mapping[str, float]) -> Lead:
    """Of one score over another, paired by person."""
    gaps = np.array([first[person] - second[person] for person in first if person in second])
    mean = float(gaps.mean())
    reach = _reach((gaps - mean) / len(gaps)) if len(gaps) > 1 else 2.0
    return Lead(mean, max(mean - reach, -1.0), min(mean + reach, 1.0))


def _reach(residuals: NDArray[np.floating]) -> float:
    """Half a 95% t interval, from each person's share in the error of a mean."""
    from scipy.special import stdtrit  # slow to import, and `score` does not need it

    count = len(residuals)
    return float(stdtrit(count - 1, 0.975) * np.sqrt(count / (count - 1) * (residuals**2).sum()))
