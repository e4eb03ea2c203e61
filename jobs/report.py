"""The evaluation report: one HTML file that loads nothing."""

import base64
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from data_prep import images
from data_prep.clips import Inputs, read_clip
from data_prep.dataset import Dataset
from data_prep.footage import spread
from data_prep.labels import Labels
from jobs.markup import page
from reid_models.intervals import interval
from reid_models.metrics import per_query
from reid_models.ranking import Outcome, Trial, place_of
from reid_models.scores import (
    Scores,
    Weighted,
    by_condition,
    by_difference,
    grouped,
    headline,
    scores_of,
)

HERE = Path(__file__).parent
RANKS_DRAWN, WORST_SHOWN, TYPICAL_SHOWN, PEOPLE_SHOWN = 20, 8, 4, 10
PICTURE = (128, 64)


@dataclass(frozen=True)
class Evaluation:
    model: str
    recipe: str
    sees_frames: bool
    trained_here: bool
    dataset: Dataset
    splits: list[int]  # empty unless the protocol numbers them
    outcomes: list[Outcome]
    left_out: int

    @cached_property
    def scores(self) -> Scores:
        return replace(scores_of(self.outcomes, self.splits), left_out=self.left_out)


def render_report(evaluation: Evaluation, pictures: bool) -> str:
    weighted, scores = headline(evaluation.outcomes), evaluation.scores
    published = yaml.safe_load((HERE / "published.yaml").read_bytes()).get(scores.protocol, {})
    worst, typical = _examples(weighted)
    numbers = {label.tracklet: i for i, label in enumerate(evaluation.dataset.labels)}

    @cache
    def picture(label: Labels) -> str | None:
        return _picture(evaluation, numbers[label.tracklet]) if pictures else None

    return page(
        "evaluation.html",
        evaluation=evaluation,
        scores=scores,
        protocol=evaluation.outcomes[0].protocol,
        place_label=evaluation.outcomes[0].place_label,
        people=len(scores.mAP_by_person),
        intervals={
            name: interval(weighted, values)
            for name, values in per_query([trial.result for trial, _ in weighted]).items()
        },
        published=published.get("figures", []),
        differences=_differences(evaluation, published.get("people")),
        curve=_curve(weighted, max(len(outcome.gallery) for outcome in evaluation.outcomes)),
        matrices=_matrices(evaluation.outcomes),
        hardest=sorted(scores.mAP_by_person.items(), key=lambda item: item[1])[:PEOPLE_SHOWN],
        worst=worst,
        typical=typical,
        picture=picture,
    )


def _differences(evaluation: Evaluation, expected_people: int | None) -> list[str]:
    """Why these scores may not stand beside the published ones."""
    scores, found = evaluation.scores, []
    people = len({label.person for label in evaluation.outcomes[0].asked})
    all_splits = len(evaluation.dataset.manifest.splits.get(scores.protocol, ()))
    if people != expected_people:
        found.append(f"it queries {people} people, and the benchmark has {expected_people}")
    if len(evaluation.splits) < all_splits:
        found.append(f"it covers {len(evaluation.splits)} of the {all_splits} splits")
    if not evaluation.trained_here:
        found.append("the model was trained on other data")
    if scores.options:
        found.append(f"it uses {', '.join(scores.options)}")
    return found


def _curve(weighted: Weighted, gallery: int) -> list[tuple[int, float, float, float]]:
    """Each rank, with the share of queries matched by then and that share's interval."""
    first_matches = np.array([trial.result.first_match for trial, _ in weighted])
    weights, points = [weight for _, weight in weighted], []
    for rank in range(1, max(min(RANKS_DRAWN, gallery), 2) + 1):
        hits = (first_matches <= rank).astype(float)
        share = float(np.average(hits, weights=weights))
        points.append((rank, share, *(interval(weighted, hits) or (share, share))))
    return points


def _matrices(outcomes: list[Outcome]) -> dict[str, dict[str, Any]]:
    """Rank 1 from each place to each place: for each walking condition, or once under ''."""
    trials, label = [t for outcome in outcomes for t in outcome.by_place], outcomes[0].place_label
    groups = by_condition(trials) if outcomes[0].protocol.mean_over else {"": trials}
    matrices = {}
    for condition, members in groups.items():
        cells = grouped(members, lambda t: (place_of(t.query, label), t.place))
        has_differences = label == "view" and any(row != column for row, column in cells)
        matrices[condition] = {
            "rows": _in_order({row for row, _ in cells}),
            "columns": _in_order({str(column) for _, column in cells}),
            "cells": {
                pair: (np.mean([t.result.first_match == 1 for t in cell]), len(cell))
                for pair, cell in cells.items()
            },
            "by_difference": {
                metric: by_difference(members, metric)
                for metric in ("rank1", "mAP")
                if has_differences
            },
        }
    return matrices if trials else {}


def _in_order(places: set[str]) -> list[str]:
    try:
        return sorted(places, key=float)
    except ValueError:
        return sorted(places)


def _examples(weighted: Weighted) -> tuple[list[Trial], list[Trial]]:
    """The worst failures of different people, and trials from evenly spaced places in the order."""
    ordered = sorted(
        (trial for trial, _ in weighted),
        key=lambda trial: (-trial.result.first_match, trial.result.average_precision),
    )
    failures: dict[str, Trial] = {}
    for trial in ordered:
        if trial.result.first_match > 1:
            failures.setdefault(trial.query.person, trial)
    places = np.unique(spread(np.arange(len(ordered)), np.full(TYPICAL_SHOWN, 0.5)))
    return list(failures.values())[:WORST_SHOWN], [ordered[place] for place in places[::-1]]


def _picture(evaluation: Evaluation, tracklet: int) -> str:
    """The middle frame, or the GEI for a model that sees no frames."""
    footage, frames = evaluation.dataset.footage(tracklet), evaluation.sees_frames
    middle = spread(footage.positions("frames"), np.full(1, 0.5))
    clip = read_clip(footage, Inputs(frames, gei=not frames), PICTURE, middle, middle)
    pixels = clip.frames[0] if clip.frames is not None else np.dstack([np.asarray(clip.gei)] * 3)
    return "data:image/jpeg;base64," + base64.b64encode(images.encode_frame(pixels)).decode()
