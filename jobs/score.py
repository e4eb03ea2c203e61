"""`gaitfuse score`: the scores of an embedding table. Needs neither PyTorch nor Ray."""

from dataclasses import replace
from pathlib import Path

from data_prep.errors import InputError
from data_prep.storage import Location, locate
from jobs.embedding_table import read_provenance, read_test_rows
from reid_models.protocols import PROTOCOLS, Protocol, protocol_named, refuse_seen_people
from reid_models.ranking import Ranking
from reid_models.scores import Scores, scores_of


def score(
    table: str | Path,
    *,
    protocol: str | None = None,
    rerank: bool | None = None,
    remove_camera_mean: bool | None = None,
) -> Scores:
    """What is left at None is as `embed` had it, and otherwise cross-camera with no options."""
    path = locate(table)
    provenance = read_provenance(path)
    made_for = PROTOCOLS[provenance.division.protocol]
    rules = protocol_named(protocol) if protocol else made_for
    if provenance.weights_sha256:
        _check_same_people(path, made_for, rules)
    refuse_seen_people(provenance.seen_test_people)
    labels, embeddings = read_test_rows(path, rules)
    options = provenance.options.changed(rerank=rerank, remove_camera_mean=remove_camera_mean)
    split = provenance.division.split
    outcome = Ranking(labels, rules).outcome(embeddings, options)
    scores = scores_of([outcome], [] if split is None else [split])
    return replace(scores, left_out=provenance.left_out)


def _check_same_people(path: Location, made_for: Protocol, asked: Protocol) -> None:
    """`embed` checked only its own protocol's test people against those that the model saw."""
    if asked is not made_for and (asked.split_of or asked.has_numbered_splits):
        raise InputError(
            f"{path} is divided for the protocol {made_for.name}. Write it again with "
            f"`gaitfuse embed --protocol {asked.name}`."
        )
