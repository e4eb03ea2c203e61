"""Fitting a further source to the tracklets that a dataset has."""

from dataclasses import replace
from itertools import count
from pathlib import PurePosixPath

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.labels import BENCHMARKS
from data_prep.layouts.source import Source, SourceTracklet
from data_prep.planning import origin

NAMED_BY_FOLDER = ("table", "folders")  # a tracklet's name says nothing about who it shows


def new_tracklets(source: Source, dataset: Dataset) -> list[SourceTracklet]:
    """Those of the source's tracklets that the dataset lacks, under names that it lacks too."""
    _check_fit(source, dataset)
    entries = [dataset.entry(i) for i in range(len(dataset))]
    known, by_name = ({entry[key]: entry for entry in entries} for key in ("origin", "tracklet"))
    where, found = str(source.settings["source"]), []
    names_used = {
        entry["tracklet"].rpartition(": ")[2] for entry in entries if entry["source"] == where
    }
    for tracklet in source.tracklets:
        name, split = tracklet.labels.tracklet, tracklet.labels.split
        if entry := known.get(origin(tracklet)):
            if split in ("", entry["split"]):
                continue
        elif name not in by_name and name not in names_used:
            found.append(tracklet)
            continue
        elif (
            source.settings["layout"] in NAMED_BY_FOLDER
            and name not in names_used
            and by_name[name]["source"]
        ):
            prefixes = (PurePosixPath(where).name + f" {n}" * (n > 1) for n in count(1))
            free = next(f"{p}: {name}" for p in prefixes if f"{p}: {name}" not in by_name)
            found.append(replace(tracklet, labels=replace(tracklet.labels, tracklet=free)))
            continue
        raise InputError(
            f"{dataset.path} has a tracklet {name} already, and this one is not known to be the "
            "same. If it is new footage, rename it. If it is unchanged, leave it out of the "
            "source. If it changed, prepare the whole source with --overwrite."
        )
    return found


def _check_fit(source: Source, dataset: Dataset) -> None:
    old, new = dataset.manifest.layout, source.settings["layout"]
    if (old != new and {old, new} & set(BENCHMARKS)) or source.splits != dataset.manifest.splits:
        raise InputError(
            f"Adding this {new} source to {dataset.path} ({old}) would change a benchmark. Prepare "
            "it as a dataset of its own, and give `train` both: --data A --data B."
        )
    for column in ("person", "camera"):
        spellings = {
            getattr(each, column).casefold(): getattr(each, column) for each in dataset.labels
        }
        for value in sorted({getattr(each.labels, column) for each in source.tracklets}):
            if (other := spellings.get(value.casefold(), value)) != value:
                raise InputError(
                    f"The {column} '{value}' is written '{other}' in {dataset.path}. Use one "
                    "spelling, or names that differ by more than letter case."
                )
