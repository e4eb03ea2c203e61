"""`gaitfuse prepare`: from users' files to a dataset."""

import shutil
from dataclasses import replace
from pathlib import Path

from cluster.session import ray_session
from data_prep import schema
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.labels import check_test_people_are_unseen, draw_test_people
from data_prep.layouts import read_source
from data_prep.layouts.source import Source
from data_prep.shards import plan_shards, seal
from data_prep.storage import local_path, scratch_beside
from jobs.console import note, progress
from jobs.inspect import Summary, summarise

TEST_SHARE = 0.3


def prepare(
    source: str | Path,
    dataset: str | Path,
    *,
    layout: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Summary:
    """Writes `dataset`, whole or not at all. `seed` draws the test people if no split is given."""
    target = local_path(dataset)
    _check_target(target, overwrite)
    found = read_source(local_path(source), layout)
    settings: dict[str, str | int] = {"layout": found.layout}
    if not found.tracklets[0].labels.split:
        _assign_splits(found, seed)
        settings["split_seed"] = seed
    check_test_people_are_unseen([tracklet.labels for tracklet in found.tracklets])

    plans, written = plan_shards(found.tracklets), []
    with scratch_beside(target) as scratch:
        with ray_session(), progress("Preparing frames", sum(map(len, found.tracklets))) as bar:
            from data_prep.pipeline import write_shards

            for shard in write_shards(plans, scratch):
                written.append(shard)
                bar.advance(shard.moments)
        seal(scratch, written, found.skipped, settings)
        _check_target(target, overwrite)  # another command may have taken the name meanwhile
        _move_into_place(scratch, target)
    return summarise(Dataset(target))


def _check_target(target: Path, overwrite: bool) -> None:
    if (target / schema.MANIFEST).is_file() and (target / schema.INDEX).is_file():
        if not overwrite:
            raise InputError(
                f"{target} is a dataset already. Choose another name, or pass --overwrite."
            )
    elif target.is_file() or (target.exists() and any(target.iterdir())):
        raise InputError(f"{target} exists and is not a dataset. Name a new or empty folder.")


def _assign_splits(source: Source, seed: int) -> None:
    labels = [tracklet.labels for tracklet in source.tracklets]
    test_people = draw_test_people(labels, TEST_SHARE, seed)
    source.tracklets = [
        replace(t, labels=replace(label, split="test" if label.person in test_people else "train"))
        for t, label in zip(source.tracklets, labels, strict=True)
    ]
    note(
        f"The source names no splits. {TEST_SHARE:.0%} of the people ({len(test_people)}), drawn "
        f"with seed {seed} and first from those on several cameras, are test; the rest are train."
    )


def _move_into_place(scratch: Path, target: Path) -> None:
    """Replaces the dataset's own files, and nothing else that was put beside them."""
    target.mkdir(exist_ok=True)
    (target / schema.MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(target / schema.SHARDS, ignore_errors=True)
    for name in (schema.SHARDS, schema.INDEX, schema.MANIFEST):
        shutil.move(scratch / name, target / name)
