"""`gaitfuse score`: the scores of an embedding table. Needs neither PyTorch nor Ray."""

from dataclasses import replace
from pathlib import Path

from data_prep.errors import InputError
from data_prep.storage import local_path
from jobs.embedding_table import read_test_rows
from reid_models.protocols import CROSS_CAMERA, CrossCamera, Scores, check_protocol


def score(
    table: str | Path,
    *,
    protocol: str = CROSS_CAMERA,
    rerank: bool | None = None,
    remove_camera_mean: bool | None = None,
) -> Scores:
    """An option left at None is as the recipe of the table's model had it, and otherwise off."""
    check_protocol(protocol)
    rows = read_test_rows(local_path(table))
    refuse_seen_people(rows.provenance.seen_test_people)
    options = rows.provenance.options.changed(rerank=rerank, remove_camera_mean=remove_camera_mean)
    scores = CrossCamera(rows.labels).score(rows.embeddings, options)
    return replace(scores, left_out=rows.provenance.left_out)


def refuse_seen_people(seen: list[str]) -> None:
    if seen:
        raise InputError(
            f"The model was trained or validated on {len(seen)} of the test people, such as "
            f"'{seen[0]}', so its score would mean nothing. Test on other people, or train with "
            "this dataset's split."
        )
