"""Gait cycles, found from how alike silhouettes are at each distance in time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from data_prep.images import Pixels

type Ticks = NDArray[np.int64]  # time, in the tracklet's usual distance between frames
type Curve = NDArray[np.float64]  # a difference between silhouettes, for each lag in ticks

LEG_ROWS = slice(36, None)
MOMENTS_EXAMINED = 256
SHORTEST_CYCLE, LONGEST_CYCLE = 6, 100  # ticks; a second at 100 frames a second
FEWEST_PAIRS = 4
DIP = 0.75  # a repeat differs by at most this share of the greatest difference before it
ONCE = 1.2  # half a repeat on, the opening differs this much more than a quarter on
WIDE_OPENING = 1.6  # times the closed legs' spread
LONGEST_GAP = 3  # ticks; after a longer one, the count of cycles starts again


def whole_cycles(
    silhouettes: Sequence[Pixels], frame_numbers: Sequence[int]
) -> tuple[list[int], int | None]:
    """The positions that make up whole cycles, and a cycle's length in frames.

    Where no cycle shows, all positions and None.
    """
    everything = list(range(len(silhouettes)))
    if len(silhouettes) < SHORTEST_CYCLE:
        return everything, None
    numbers = np.array(frame_numbers) - frame_numbers[0]
    tick = float(np.median(np.diff(numbers)))
    ticks = np.round(numbers / tick).astype(np.int64)
    cycle = _cycle_length(np.stack(silhouettes[:MOMENTS_EXAMINED]), ticks[:MOMENTS_EXAMINED])
    kept = _within_cycles(ticks, cycle) if cycle else []
    return (kept, round(cycle * tick)) if kept else (everything, None)


def _cycle_length(silhouettes: Pixels, ticks: Ticks) -> int:
    """Two steps, or 0."""
    legs = silhouettes[:, LEG_ROWS].astype(np.float32)
    curve = _by_lag(legs, ticks)
    cycle = _first_dip(curve)
    if cycle and _is_one_step(cycle, legs, ticks):
        around = curve[2 * cycle - 1 : 2 * cycle + 2]
        cycle = 2 * cycle + (int(around.argmin()) - 1 if len(around) == 3 else 0)
    return cycle if cycle >= SHORTEST_CYCLE else 0


def _is_one_step(repeat: int, legs: NDArray[np.float32], ticks: Ticks) -> bool:
    """From the side, left and right steps look alike: the legs open wide once in each repeat."""
    weights = legs.sum(axis=1) + 1e-6
    weights /= weights.sum(axis=1, keepdims=True)
    columns = np.arange(legs.shape[2])
    opening = np.sqrt((weights * (columns - (weights @ columns)[:, None]) ** 2).sum(axis=1))
    closed, wide = np.percentile(opening, [10, 90])
    curve = _by_lag(opening, ticks)
    once = curve[round(repeat / 2)] > ONCE * curve[round(repeat / 4)]
    return bool(once and wide > WIDE_OPENING * closed)


def _by_lag(moments: NDArray[np.floating], ticks: Ticks) -> Curve:
    """The mean squared difference, up to the last lag at which there are enough pairs."""
    flat = moments.reshape(len(moments), -1)
    products = flat @ flat.T
    differences = products.diagonal()[:, None] + products.diagonal() - 2 * products
    lags = np.abs(ticks[:, None] - ticks).clip(max=LONGEST_CYCLE + 2).ravel()
    pairs, sums = np.bincount(lags), np.bincount(lags, differences.ravel())
    known = np.flatnonzero(pairs[: LONGEST_CYCLE + 2] >= 2 * FEWEST_PAIRS)
    if not len(known):
        return np.zeros(0)
    return np.asarray(np.interp(np.arange(known[-1] + 1), known, sums[known] / pairs[known]))


def _first_dip(curve: Curve) -> int:
    peaks = np.maximum.accumulate(curve)
    for lag in range(SHORTEST_CYCLE // 2, len(curve) - 1):
        is_lowest = curve[lag] == curve[lag - lag // 3 : lag + lag // 3 + 1].min()
        if is_lowest and curve[lag] < DIP * peaks[lag]:
            return lag
    return 0


def _within_cycles(ticks: Ticks, cycle: int) -> list[int]:
    """From the middle of each unbroken run, as many whole cycles as fit."""
    breaks = np.flatnonzero(np.diff(ticks) > LONGEST_GAP) + 1
    kept: list[int] = []
    for first, end in pairwise([0, *breaks, len(ticks)]):
        cycles, spare = divmod(ticks[end - 1] - ticks[first] + 1, cycle)
        start = ticks[first] + spare // 2
        kept += range(*np.searchsorted(ticks, [start, start + cycles * cycle]))
    return kept
