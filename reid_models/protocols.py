"""Who queries whom, and which answers count."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from data_prep.errors import InputError, suggest
from data_prep.labels import GALLERY_SPLITS, QUERY_SPLITS, Labels
from reid_models.config import Config
from reid_models.metrics import Metrics, QueryResult, judge, summarise
from reid_models.postprocessing import Reranker, remove_camera_means, unit_length

CROSS_CAMERA = "cross-camera"
PROTOCOLS = (CROSS_CAMERA,)
SIMILARITIES_AT_ONCE = 2**24


class TestOptions(Config):
    """Each changes what a score means, so a score names those that were on."""

    __test__ = False  # pytest would take it for a test

    all_clips: bool = False
    flip: bool = False
    rerank: bool = False
    remove_camera_mean: bool = False

    def changed(self, **options: bool | None) -> "TestOptions":
        """None leaves an option as it is."""
        return self.model_copy(update={k: v for k, v in options.items() if v is not None})

    def names(self) -> list[str]:
        return [name.replace("_", "-") for name, is_on in self if is_on]


@dataclass(frozen=True)
class Scores(Metrics):
    protocol: str
    options: list[str]
    queries: int  # that were scored
    skipped_queries: int  # that have no match on another camera
    gallery: int
    mAP_by_person: dict[str, float]
    left_out: int = 0  # test tracklets that lack what the model needs


def check_protocol(name: str) -> None:
    if name not in PROTOCOLS:
        raise InputError(f"There is no protocol '{name}'. {suggest(name, PROTOCOLS)}")


class CrossCamera:
    """Cosine ranking, in which a query's own person on its own camera is left out."""

    def __init__(self, labels: Sequence[Labels]) -> None:
        """Refuses labels that cannot be scored, so that nothing is embedded in vain."""
        self.labels = labels
        self.gallery = [i for i, label in enumerate(labels) if label.split in GALLERY_SPLITS]
        self.asked = [i for i, label in enumerate(labels) if label.split in QUERY_SPLITS]
        if not self.asked or not self.gallery:
            raise InputError(
                f"There are {len(self.asked)} queries and {len(self.gallery)} gallery tracklets. "
                "Give some tracklets the split 'test', or the splits 'query' and 'gallery'."
            )
        places, cameras = defaultdict(list), defaultdict(set)
        for place, i in enumerate(self.gallery):
            places[labels[i].person].append(place)
            cameras[labels[i].person].add(labels[i].camera)
        self.places = {person: np.array(found) for person, found in places.items()}
        self.queries = [i for i in self.asked if cameras[labels[i].person] - {labels[i].camera}]
        if not self.queries:
            raise InputError(
                f"None of the {len(self.asked)} queries has a match on another camera, so the "
                f"{CROSS_CAMERA} protocol has nothing to score. Test on people whom two cameras "
                "saw, or check the 'camera' labels."
            )

    def score(self, embeddings: NDArray[np.float32], options: TestOptions) -> Scores:
        cameras = np.unique([label.camera for label in self.labels], return_inverse=True)[1]
        gallery_cameras = cameras[self.gallery]
        results: dict[str, list[QueryResult]] = defaultdict(list)
        rows = self._similarities(embeddings, cameras, options)
        for query, row in zip(self.queries, rows, strict=True):
            person = self.labels[query].person
            own = self.places[person]
            matches = row[own[gallery_cameras[own] != cameras[query]]]
            row[own] = -np.inf
            row.sort()
            results[person].append(judge(matches, row[len(own) :]))
        return Scores(
            protocol=CROSS_CAMERA,
            options=options.names(),
            queries=len(self.queries),
            skipped_queries=len(self.asked) - len(self.queries),
            gallery=len(self.gallery),
            **summarise([result for group in results.values() for result in group]).metrics(),
            mAP_by_person={
                person: float(np.mean([result.average_precision for result in group]))
                for person, group in results.items()
            },
        )

    def _similarities(
        self, embeddings: NDArray[np.float32], cameras: NDArray[np.intp], options: TestOptions
    ) -> Iterator[NDArray[np.float32]]:
        """One row a query, made a block at a time."""
        used = np.union1d(self.asked, self.gallery)
        vectors = unit_length(embeddings[used])
        if options.remove_camera_mean:
            vectors = remove_camera_means(vectors, cameras[used])
        queries, gallery = np.searchsorted(used, self.queries), np.searchsorted(used, self.gallery)
        reranker = Reranker(vectors) if options.rerank else None
        candidates = vectors if len(gallery) == len(vectors) else vectors[gallery]
        step = max(1, SIMILARITIES_AT_ONCE // len(gallery))
        for start in range(0, len(queries), step):
            block = queries[start : start + step]
            similarities = vectors[block] @ candidates.T
            yield from reranker.adjust(similarities, block, gallery) if reranker else similarities
