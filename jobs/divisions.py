"""Settling --protocol and --split for a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from data_prep.dataset import Dataset, Tracklets, combine
from data_prep.errors import InputError
from data_prep.labels import BENCHMARKS, SIDES, UNLABELLED
from reid_models.protocols import Division, offered_protocols, protocol_named

type Split = int | Literal["all"] | None
type Data = str | Path | Sequence[str | Path]


def choose_divisions(
    dataset: Dataset, protocol: str | None, split: Split, trained: Division | None = None
) -> list[Division]:
    """What is not asked for is as the model was `trained`, or else the default, with all splits."""
    offered = offered_protocols(dataset.manifest, dataset.labels)
    name = protocol or (trained.protocol if trained and trained.protocol in offered else offered[0])
    has_splits = protocol_named(name).has_numbered_splits
    if name not in offered:
        raise InputError(
            f"The protocol {name} does not fit {dataset.path}. Choose from: {', '.join(offered)}."
        )
    if not has_splits:
        if split is not None:
            raise InputError(f"The protocol {name} has one split. Leave out --split.")
        return [Division(protocol=name)]
    numbers = range(len(dataset.manifest.splits[name]))
    if split is None and trained and trained.protocol == name:
        split = trained.split
    if split not in (None, "all", *numbers):
        raise InputError(f"--split is 0 to {numbers[-1]}, or all, and not '{split}'.")
    return [Division(protocol=name, split=n) for n in numbers if split in (None, "all", n)]


def divided(dataset: Dataset, division: Division) -> Tracklets:
    return dataset.relabelled(division.apply(dataset.labels, dataset.manifest))


def division_key(dataset: Dataset) -> str:
    """A benchmark is the same one however it was prepared."""
    return dataset.manifest.layout if dataset.manifest.layout in BENCHMARKS else dataset.fingerprint


def open_datasets(data: Data) -> list[Dataset]:
    locations = [data] if isinstance(data, str | Path) else data
    if not locations:
        raise InputError("Name a dataset with --data.")
    return [Dataset(location) for location in locations]


def training_data(
    datasets: Sequence[Dataset], protocol: str | None, split: int | None
) -> tuple[Tracklets, dict[str, Division]]:
    """`protocol` and `split` apply to the datasets that have them, and at least one must."""
    divisions, parts = {}, []
    fitting = [d for d in datasets if protocol in offered_protocols(d.manifest, d.labels)]
    numbered = [d for d in datasets if d.manifest.splits]
    for dataset in datasets:
        division, *_ = choose_divisions(
            dataset,
            protocol if not fitting or any(dataset is d for d in fitting) else None,
            split if not numbered or any(dataset is d for d in numbered) else None,
        )
        divisions[division_key(dataset)] = division
        parts.append(_trainable(divided(dataset, division)))
    return combine(parts), divisions


def _trainable(dataset: Tracklets) -> Tracklets:
    """Where nobody is labelled, nobody is tested, and each track can pass for a person."""
    if dataset.in_splits(*SIDES):
        return dataset
    return dataset.relabelled(
        replace(label, split="train") if label.split == UNLABELLED else label
        for label in dataset.labels
    )
