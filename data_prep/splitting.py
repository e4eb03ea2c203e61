"""Keeping each person under one name, and on one side of the split."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from data_prep import sketches
from data_prep.errors import InputError
from data_prep.labels import (
    BENCHMARKS,
    SIDES,
    UNLABELLED,
    Labels,
    check_test_people_are_unseen,
    draw_test_people,
)
from data_prep.layouts.source import Source
from data_prep.names import check_letter_case, differing_in_zeros, one_spelling

TEST_SHARE = 0.3


def settle_names(source: Source, present: Sequence[Labels]) -> None:
    """Gives the source's people and cameras one spelling each: the dataset's, if it has them."""
    spelled = {}
    for column in ("person", "camera"):
        settled = {getattr(label, column) for label in present}
        spelled[column] = one_spelling(
            (getattr(t.labels, column) for t in source.tracklets), settled
        )
        check_letter_case(column, spelled[column].values(), settled)
        if changed := sorted(pair for pair in spelled[column].items() if pair[0] != pair[1]):
            source.notes.append(
                f"The {column} {changed[0][0]!a} was taken for {changed[0][1]!a}, which reads the "
                f"same ({len(changed):,} in all)."
            )
    for place, tracklet in enumerate(source.tracklets):
        labels = tracklet.labels
        person, camera = spelled["person"][labels.person], spelled["camera"][labels.camera]
        if (person, camera) != (labels.person, labels.camera):
            labels = replace(labels, person=person, camera=camera)
            source.tracklets[place] = replace(tracklet, labels=labels)
    people = [*spelled["person"].values(), *(label.person for label in present)]
    for first, second, *_ in differing_in_zeros(people)[:1]:
        source.notes.append(
            f"'{first}' and '{second}' count as two people. If they are one, give them one name."
        )


def assign_splits(
    source: Source, present: Sequence[Labels], seed: int, note: Callable[[str], object]
) -> None:
    """A person who has a split stays on its side. The others are drawn."""
    labels = [tracklet.labels for tracklet in source.tracklets]
    sides = {
        label.person: "test" if SIDES[label.split] == "test" else label.split
        for label in (*present, *labels)
        if label.split in SIDES
    }
    if unplaced := [label for label in labels if not label.split and label.person not in sides]:
        earlier = len({label.person for label in present if label.split != UNLABELLED})
        drawn = draw_test_people(unplaced, TEST_SHARE, seed, earlier)
        sides |= {label.person: "test" if label.person in drawn else "train" for label in unplaced}
        source.settings["split_seed"] = seed
        note(
            f"The source gives {len({label.person for label in unplaced}):,} people no split. "
            f"{TEST_SHARE:.0%} of the people ({len(drawn)}), drawn with seed {seed}, are test; "
            "the rest are train."
        )
    source.tracklets = [
        each if label.split else replace(each, labels=replace(label, split=sides[label.person]))
        for each, label in zip(source.tracklets, labels, strict=True)
    ]
    check_test_people_are_unseen([*present, *(each.labels for each in source.tracklets)])


def check_copies(index: pa.Table, layout: str) -> list[str]:
    """Refuses footage that is on both sides under two names. Returns notes on other such copies."""
    names, people, splits = (index[key].to_pylist() for key in ("tracklet", "person", "split"))
    frames, masks = (index[key].to_pylist() for key in sketches.COLUMNS)
    rows = [i for i, split in enumerate(splits) if split in SIDES]
    copied: dict[int, str] = {}
    for one, other in sketches.Sketches(frames, masks, people).copies(rows):
        found = (
            f"{names[one]} ('{people[one]}', {splits[one]}) and {names[other]} "
            f"('{people[other]}', {splits[other]}) hold the same images"
        )
        if SIDES[splits[one]] != SIDES[splits[other]] and layout not in BENCHMARKS:
            raise InputError(
                f"{found}, so a training person would be tested. Remove one, or give both one name."
            )
        copied.setdefault(one, found)
    if not copied:
        return []
    return [f"{len(copied):,} tracklets repeat another person's footage: {copied[min(copied)]}."]
