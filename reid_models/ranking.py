"""Ranking a gallery for each query, by cosine similarity and a protocol's rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from data_prep.errors import InputError
from data_prep.labels import GALLERY_SPLITS, QUERY_SPLITS, Labels
from reid_models.metrics import QueryResult, judge, ranks_of
from reid_models.postprocessing import (
    Indices,
    Reranker,
    Vectors,
    lengths,
    remove_camera_means,
    unit_length,
)
from reid_models.protocols import CROSS_CAMERA, PROTOCOLS, Protocol, TestOptions
from reid_models.views import degrees

SIMILARITIES_AT_ONCE = 2**24
ANSWERS_KEPT = 8
MOST_PLACES = 30  # cameras or views; a larger matrix could not be read


@dataclass(frozen=True, slots=True)
class Trial:
    """One query, against the whole gallery or against the part of it from one place."""

    query: Labels
    place: str | None  # a camera or a view
    result: QueryResult
    answers: tuple[Labels, ...] = ()  # the first few; these two are kept only in detail
    best_match: Labels | None = None


@dataclass
class Outcome:
    protocol: Protocol
    options: TestOptions
    asked: list[Labels]  # every query, with a match or not
    gallery: list[Labels]
    place_label: str  # `view` or `camera`
    whole: list[Trial] = field(default_factory=list)
    by_place: list[Trial] = field(default_factory=list)


class Ranking:
    def __init__(
        self, labels: Sequence[Labels], protocol: Protocol = PROTOCOLS[CROSS_CAMERA]
    ) -> None:
        """Refuses labels that cannot be scored, so that nothing is embedded in vain."""
        self.labels, self.protocol = labels, protocol
        self.gallery = [i for i, label in enumerate(labels) if label.split in GALLERY_SPLITS]
        self.asked = [i for i, label in enumerate(labels) if label.split in QUERY_SPLITS]
        if not self.asked or not self.gallery:
            raise InputError(
                f"There are {len(self.asked)} queries and {len(self.gallery)} gallery tracklets. "
                "Give some tracklets the split 'test', or the splits 'query' and 'gallery'."
            )
        self.used = np.union1d(self.asked, self.gallery)
        by_person = defaultdict(list)
        for position, i in enumerate(self.gallery):
            by_person[labels[i].person].append(position)
        self.own = defaultdict(
            lambda: np.zeros(0, np.intp), {p: np.array(v) for p, v in by_person.items()}
        )
        self.matches = self._find_matches()
        if not self.matches or (protocol.mean_over and not self._spans_views()):
            raise InputError(
                f"None of the {len(self.asked)} queries has a match{self._rule()}, so the "
                f"{protocol.name} protocol has nothing to score. Test on people who have one, or "
                "check their labels."
            )

    def outcome(self, embeddings: Vectors, options: TestOptions, detail: bool = False) -> Outcome:
        """In `detail`, each place's gallery is ranked too, and trials keep their first answers."""
        gallery = [self.labels[i] for i in self.gallery]
        views = set(map(degrees, {self.labels[i].view for i in self.used}))
        label = (
            "view"
            if self.protocol.mean_over or (None not in views and len(views) > 1)
            else "camera"
        )
        outcome = Outcome(
            self.protocol, options, [self.labels[i] for i in self.asked], gallery, label
        )
        names, codes = np.unique([place_of(each, label) for each in gallery], return_inverse=True)
        by_place = self.protocol.mean_over or (detail and len(names) <= MOST_PLACES)
        members = [np.flatnonzero(codes == code) for code in range(len(names))] if by_place else []

        rows, ranks, asked = self._similarities(embeddings, options), [], []
        for (i, matches), row in zip(self.matches.items(), rows, strict=True):
            query, scores = self.labels[i], row[matches]
            row[self.own[query.person]] = -np.inf
            parts: list[tuple[str | None, Indices | slice, NDArray[np.bool_] | slice]] = [
                (str(names[code]), members[code], codes[matches] == code)
                for code in (np.unique(codes[matches]) if by_place else ())
            ]
            if not self.protocol.mean_over:
                parts.append((None, slice(None), slice(None)))
            for place, part, found in parts:
                ranks.append(ranks_of(scores[found], row[part]))
                shown = (
                    _first_answers(gallery, row, part, matches[found], scores[found])
                    if detail
                    else ()
                )
                asked.append((query, place, shown))
        for (query, place, shown), result in zip(asked, judge(ranks), strict=True):
            trials = outcome.whole if place is None else outcome.by_place
            trials.append(Trial(query, place, result, *shown))
        return outcome

    def _find_matches(self) -> dict[int, Indices]:
        """For each query that has any, their positions in the gallery."""
        differing, agreeing = self.protocol.differing, self.protocol.agreeing
        codes = {column: self._codes(column) for column in (*differing, *agreeing)}
        gallery, found = np.array(self.gallery), {}
        for query in self.asked:
            matches = self.own[self.labels[query].person]
            for column, code in codes.items():
                matches = matches[(code[gallery[matches]] == code[query]) == (column in agreeing)]
            if len(matches):
                found[query] = matches
        return found

    def _codes(self, column: str) -> Indices:
        values = [getattr(label, column) or "" for label in self.labels]
        for i in (i for i in self.used if not values[i]):
            raise InputError(
                f"The protocol {self.protocol.name} needs each test tracklet's {column}, and "
                f"{self.labels[i].tracklet} has none."
            )
        return np.unique(values, return_inverse=True)[1]

    def _spans_views(self) -> bool:
        return any(
            place_of(self.labels[self.gallery[match]], "view")
            != place_of(self.labels[query], "view")
            for query, matches in self.matches.items()
            for match in matches
        )

    def _rule(self) -> str:
        rule = " on another camera" * ("camera" in self.protocol.differing)
        rule += " from another view" * bool(self.protocol.mean_over)
        rule += " in other clothes" * ("clothes" in self.protocol.differing)
        return rule + " in the same clothes" * ("clothes" in self.protocol.agreeing)

    def _similarities(self, embeddings: Vectors, options: TestOptions) -> Iterator[Vectors]:
        """One row a query, made a block at a time. Each block overwrites the last."""
        # The plain case leaves the embeddings as they are, since a copy may not fit in memory.
        vectors = embeddings if len(self.used) == len(embeddings) else embeddings[self.used]
        if options.remove_camera_mean or options.rerank:
            vectors = unit_length(vectors.copy() if vectors is embeddings else vectors)
        if options.remove_camera_mean:
            vectors = remove_camera_means(vectors, self._codes("camera")[self.used])
        queries, gallery = (np.searchsorted(self.used, [*i]) for i in (self.matches, self.gallery))
        reranker = Reranker(vectors) if options.rerank else None
        candidates = vectors if len(gallery) == len(vectors) else vectors[gallery]
        scales = 1 / lengths(candidates)
        # Narrow vectors multiply so fast that the block had better stay in the cache.
        step = min(max(1, SIMILARITIES_AT_ONCE // len(gallery)), max(vectors.shape[1], 32))
        room = np.empty((min(step, len(queries)), len(gallery)), vectors.dtype)
        for start in range(0, len(queries), step):
            block = queries[start : start + step]
            similarities = room[: len(block)]
            np.matmul(unit_length(vectors[block]), candidates.T, out=similarities)
            similarities *= scales
            yield from reranker.adjust(similarities, block, gallery) if reranker else similarities


def place_of(label: Labels, place_label: str) -> str:
    """Views are numbers, so that 090 and 90 are one place."""
    if place_label == "camera":
        return label.camera
    if (angle := degrees(label.view)) is None:
        raise InputError(f"The view of {label.tracklet} is '{label.view}'. Give it in degrees.")
    return f"{angle:g}"


def _first_answers(
    gallery: list[Labels], row: Vectors, part: Indices | slice, matches: Indices, scores: Vectors
) -> tuple[tuple[Labels, ...], Labels]:
    """The top of the list, with wrong answers ahead in a tie, and the best match."""
    wrong = np.arange(len(row))[part]
    wrong = wrong[np.argpartition(-row[wrong], min(ANSWERS_KEPT, len(wrong) - 1))[:ANSWERS_KEPT]]
    wrong = wrong[np.isfinite(row[wrong])]
    order = np.argsort(-np.concatenate([row[wrong], scores]), kind="stable")[:ANSWERS_KEPT]
    first = np.concatenate([wrong, matches])[order]
    return tuple(gallery[position] for position in first), gallery[matches[scores.argmax()]]
