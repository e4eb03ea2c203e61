"""Which of a dataset's tracklets a model trains, validates and is tested on."""

from collections.abc import Sequence
from dataclasses import replace

from data_prep.dataset import Tracklets
from data_prep.errors import InputError
from data_prep.labels import TEST_SPLITS, UNLABELLED, Labels, on_several_cameras
from data_prep.names import as_read
from jobs.console import note
from jobs.folds import held_out_people
from jobs.recipe import TrainConfig
from reid_models.batch import ClipReader
from reid_models.saved_model import Description

SOURCE_OF = {"frames": "frames", "silhouettes": "masks"}
WITHOUT = {"frames": "'gaitset'", "silhouettes": "'fusion' or 'appearance'"}


def usable(dataset: Tracklets, tracklets: list[int], reader: ClipReader, named: str) -> list[int]:
    """Those of `tracklets` that have what a model needs. Says how many do not."""
    for column in reader.inputs.required_columns:
        kept = [i for i in tracklets if dataset.has(i, column)]
        if tracklets and not kept:
            raise InputError(
                f"This model needs {SOURCE_OF[column]}, and the {named} tracklets of "
                f"{dataset.name} have none. Prepare the dataset with {SOURCE_OF[column]}, or use "
                f"the recipe {WITHOUT[column]}."
            )
        if lacking := len(tracklets) - len(kept):
            note(f"Left out {lacking} {named} tracklets that have no {SOURCE_OF[column]}.")
        tracklets = kept
    if lowest := reader.config.min_quality:
        kept = [i for i in tracklets if dataset.quality(i) >= lowest]
        if tracklets and not kept:
            raise InputError(
                f"No {named} tracklet has a quality of {lowest}. Lower data.min_quality."
            )
        if poor := len(tracklets) - len(kept):
            note(f"Left out {poor} {named} tracklets whose quality is under {lowest}.")
        tracklets = kept
    return tracklets


def training_and_validation(
    dataset: Tracklets, reader: ClipReader, config: TrainConfig
) -> tuple[list[int], list[int]]:
    def people(tracklets: list[int]) -> set[str]:
        return {dataset.labels[i].person for i in tracklets}

    if unlabelled := len(dataset.in_splits(UNLABELLED)):
        note(f"Left out {unlabelled:,} unlabelled tracklets, since they may show test people.")
    training, validation = usable(dataset, dataset.in_splits("train"), reader, "train"), []
    if config.validation == "held-out":
        validation = usable(dataset, dataset.in_splits("val"), reader, "val")
        if shared := people(training) & people(validation):
            note(f"{len(shared)} people are in both train and val, which flatters validation.")
        if all(dataset.entry(i)["append"] for i in validation):  # an appended `val` joins them
            held_out = held_out_people(dataset, training, config.fold, config.folds)
            validation += [i for i in training if dataset.labels[i].person in held_out]
            training = [i for i in training if dataset.labels[i].person not in held_out]

    if (available := len(people(training))) < (needed := config.batch_shape.people):
        remedies = ["add people to the train split"]
        if available >= 2:
            remedies.append(f"set 'train.batch=[{available},{config.batch_shape.tracklets}]'")
        if validation and not dataset.in_splits("val"):
            remedies.append(f"free {len(people(validation))} more with train.validation=none")
        raise InputError(
            f"A batch takes {needed} people, and {dataset.name} has {available} to train on. "
            f"To go on, {', or '.join(remedies)}."
        )
    matchable = on_several_cameras(dataset.labels[i] for i in validation)
    if config.validation == "held-out" and (not matchable or len(people(validation)) < 2):
        raise InputError(
            f"Validation needs two people and a match across cameras, and {dataset.name} gives "
            f"it {len(people(validation))}, {len(matchable)} of them on several cameras. Add a "
            "'val' split, lower train.folds, or set train.validation=none."
        )
    return training, validation


def as_test(dataset: Tracklets, tracklets: Sequence[int]) -> list[Labels]:
    """Labels under which every one of `tracklets` queries all the others."""
    return [replace(dataset.labels[i], split="test") for i in tracklets]


def signatures_by_person(dataset: Tracklets, tracklets: Sequence[int]) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for i in tracklets:
        found.setdefault(dataset.labels[i].person, set()).update(dataset.signatures(i))
    return {person: sorted(found[person]) for person in sorted(found)}


def seen_test_people(dataset: Tracklets, description: Description) -> list[str]:
    """The dataset's test people whose footage trained the model or chose its checkpoint."""
    return people_shown_in(dataset, dataset.in_splits(*TEST_SPLITS), description.seen_footage())


def people_shown_in(dataset: Tracklets, tracklets: Sequence[int], footage: set[str]) -> list[str]:
    """The people of `tracklets` who have, in any split, footage with one of these signatures."""
    people = {dataset.labels[i].person for i in tracklets}
    asked = set(map(as_read, people))
    shown = {
        as_read(label.person)
        for i, label in enumerate(dataset.labels)
        if as_read(label.person) in asked and dataset.is_among(i, footage)
    }
    return sorted(person for person in people if as_read(person) in shown)


def note_unlabelled_training(dataset: Tracklets, description: Description) -> None:
    """Nothing can tell whether such a track shows a test person."""
    seen = description.seen_footage()
    unlabelled = (
        i for i, x in enumerate(dataset.labels) if x.split == UNLABELLED or x.is_named_by_place
    )
    if count := sum(dataset.is_among(i, seen) for i in unlabelled):
        note(
            f"The model learned from {count:,} tracks of {dataset.name} that no people.csv names. "
            "If any shows a test person, the scores read high. Name them, and train again."
        )
