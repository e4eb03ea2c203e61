"""`gaitfuse embed`: one vector a tracklet, as an embedding table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_prep.dataset import Dataset
from data_prep.errors import InputError, suggest
from data_prep.labels import SPLITS, TEST_SPLITS
from data_prep.storage import output_file, written_whole
from jobs.divisions import choose_divisions, divided, division_key
from jobs.embedding import embedded_blocks, embedding_session
from jobs.embedding_table import Provenance, write_table
from jobs.model_source import load_model
from jobs.preflight import Needs
from jobs.selection import seen_test_people, usable
from jobs.workspace import storage_folder
from reid_models.precision import Precision


@dataclass(frozen=True)
class EmbedResult:
    out: str
    tracklets: int
    left_out: int  # for lacking what the model needs
    dimensions: int
    options: list[str]


def embed(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    protocol: str | None = None,
    splits: Sequence[str] = (),
    all_clips: bool | None = None,
    flip: bool | None = None,
    precision: Precision = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    storage: str | Path | None = None,
) -> EmbedResult:
    """Embeds `splits`, or all of them. What is left at None is as the model was trained."""
    path, stored = output_file(out, overwrite), Dataset(data)
    for split in set(splits) - set(SPLITS):
        raise InputError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    found = load_model(model, storage_folder(storage))
    description = found.model.description
    trained = description.divisions.get(division_key(stored))
    division, *_ = choose_divisions(stored, protocol, None, trained)
    dataset = divided(stored, division)
    splits = splits or list(dict.fromkeys(label.split for label in dataset.labels))
    if not (asked := dataset.in_splits(*splits)):
        raise InputError(f"{dataset.name} has no {'/'.join(splits)} tracklets. Leave out --split.")
    tracklets = usable(dataset, asked, description.reader, "/".join(splits))
    left_out = set(asked) - set(tracklets)
    options = description.test.changed(all_clips=all_clips, flip=flip)
    provenance = Provenance(
        weights_sha256=found.weights_sha256,
        model=found.address,
        dataset=dataset.name,
        dataset_fingerprint=dataset.fingerprint,
        options=options,
        division=division,
        seen_test_people=seen_test_people(dataset, description),
        left_out=len(left_out & set(dataset.in_splits(*TEST_SPLITS))),
    )
    needs = Needs([stored.path])
    with embedding_session(workers, needs) as pool, written_whole(path) as partial:
        blocks = embedded_blocks(found.model, dataset, tracklets, options, precision, pool)
        width = write_table(partial, blocks, provenance)
    applied = options.for_embedding().names()
    return EmbedResult(str(path), len(tracklets), len(left_out), width, applied)
