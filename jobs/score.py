"""`gaitfuse score`: the scores of an embedding table. Needs neither PyTorch nor Ray."""

from dataclasses import replace
from pathlib import Path

from data_prep.errors import InputError
from data_prep.storage import Location, locate
from jobs.embedding_table import read_provenance, read_test_rows
from reid_models.protocols import PROTOCOLS, Division, Protocol, protocol_named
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


def refuse_seen_people(seen: list[str], trained: Division | None = None) -> None:
    if seen:
        how = f" It was trained under {trained}." if trained else ""
        raise InputError(
            f"The model was trained or validated on {len(seen)} of the test people, such as "
            f"'{seen[0]}', so its score would mean nothing.{how} Test on other people, or train "
            "with this protocol and split."
        )


def _check_same_people(path: Location, made_for: Protocol, asked: Protocol) -> None:
    """`embed` checked only its own protocol's test people against those that the model saw."""
    if asked is not made_for and (asked.split_of or asked.has_numbered_splits):
        raise InputError(
            f"{path} is divided for the protocol {made_for.name}. Write it again with "
            f"`gaitfuse embed --protocol {asked.name}`."
        )
