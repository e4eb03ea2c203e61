"""Fitting a further source to the tracklets that a dataset has."""

from collections import defaultdict
from dataclasses import replace
from itertools import count
from pathlib import PurePosixPath

from data_prep import schema
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.index import Entry
from data_prep.keypoints import read_keypoints
from data_prep.labels import BENCHMARKS, LABEL_COLUMNS
from data_prep.layouts.source import FolderTracklet, Source, SourceTracklet
from data_prep.names import as_read
from data_prep.origins import DIGITS, Origins
from data_prep.shard_files import open_parquet, stored_files

NAMED_BY_FOLDER = ("table", "folders")  # a tracklet's name says nothing about who it shows


def new_tracklets(source: Source, dataset: Dataset) -> list[SourceTracklet]:
    """Those of the source's tracklets that the dataset lacks, under names that it lacks too."""
    _check_fit(source, dataset)
    entries, where = [each.entry for each in dataset.stored], str(source.settings["source"])
    by_name, by_origin = {entry["tracklet"]: entry for entry in entries}, defaultdict(list)
    for entry in entries:
        by_origin[(entry["origin"] or "")[:DIGITS]].append(entry)
    from_here = {e["tracklet"].rpartition(": ")[2] for e in entries if e["source"] == where}
    found, origins, rows = [], Origins(), {name: row for row, name in enumerate(by_name)}
    for tracklet in source.tracklets:
        name = tracklet.labels.tracklet
        alike = by_origin.get(origins.quick(tracklet), [])
        same = _identical(tracklet, alike, origins, dataset)
        # Blank images are the same for anybody.
        if same := [
            e for e in same if _agrees(tracklet, e) or dataset.signatures(rows[e["tracklet"]])
        ]:
            if not any(_agrees(tracklet, entry) for entry in same):
                raise InputError(
                    f"{name} is the footage that {dataset.path} has as {same[0]['tracklet']}, with "
                    "other labels. To relabel it, prepare the whole source with --overwrite."
                )
            if all(_brings_keypoints(tracklet, entry) for entry in same):
                raise InputError(
                    f"{dataset.path} has {name} without keypoints. To add them, prepare the whole "
                    "source with --overwrite."
                )
        elif name not in by_name and name not in from_here:
            found.append(tracklet)
        elif (
            source.settings["layout"] in NAMED_BY_FOLDER
            and name not in from_here
            and by_name[name]["source"]
        ):
            prefixes = (PurePosixPath(where).name + f" {n}" * (n > 1) for n in count(1))
            free = next(f"{p}: {name}" for p in prefixes if f"{p}: {name}" not in by_name)
            found.append(replace(tracklet, labels=replace(tracklet.labels, tracklet=free)))
        else:
            raise InputError(
                f"{dataset.path} has a tracklet {name} already, and this one is not known to be "
                "the same. If it is new footage, rename it. If it is unchanged, leave it out of "
                "the source. If it changed, prepare the whole source with --overwrite."
            )
    return found


def _identical(
    tracklet: SourceTracklet, alike: list[Entry], origins: Origins, dataset: Dataset
) -> list[Entry]:
    exact = origins.exact(tracklet) if any(entry["origin"][DIGITS:] for entry in alike) else ""
    return [
        entry
        for entry in alike
        if (
            entry["origin"][DIGITS:] == exact
            if entry["origin"][DIGITS:]
            else _holds_the_stored_images(tracklet, entry, dataset)
        )
    ]


def _holds_the_stored_images(tracklet: SourceTracklet, entry: Entry, dataset: Dataset) -> bool:
    """For version 2. What is cut from a video or an archive is known by its boxes or its name."""
    if not isinstance(tracklet, FolderTracklet):
        return True
    (found,) = FolderTracklet.read([tracklet])
    given = {"frames": found.frames} | ({} if entry["segmenter"] else {"masks": found.masks})
    with open_parquet(schema.shard_path(dataset.path, entry["shard"])) as file:
        return all(
            set(stored_files(file, entry, column).values()) <= set(files.values())
            for column, files in given.items()
        )


def _agrees(tracklet: SourceTracklet, entry: Entry) -> bool:
    labels = tracklet.labels
    stated = [name for name in LABEL_COLUMNS if name != "tracklet" and getattr(labels, name)]
    return labels.is_named_by_place or all(
        as_read(getattr(labels, name)) == as_read(entry[name] or "") for name in stated
    )


def _brings_keypoints(tracklet: SourceTracklet, entry: Entry) -> bool:
    has_room = entry["frames_sha256"] and not entry["keypoints_sha256"]
    return bool(has_room and tracklet.keypoints and read_keypoints(tracklet.keypoints, {}))


def _check_fit(source: Source, dataset: Dataset) -> None:
    old, new = dataset.manifest.layout, source.settings["layout"]
    if (old != new and {old, new} & set(BENCHMARKS)) or source.splits != dataset.manifest.splits:
        raise InputError(
            f"Adding this {new} source to {dataset.path} ({old}) would change a benchmark. Prepare "
            "it as a dataset of its own, and give `train` both: --data A --data B."
        )
