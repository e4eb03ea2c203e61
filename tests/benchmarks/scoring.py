"""Scoring on MARS's test labels, from embeddings in memory to mAP, distances included."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from data_prep.labels import GALLERY_SPLITS, QUERY_SPLITS
from jobs.embedding_table import Provenance, read_test_rows, write_table
from reid_models.protocols import CROSS_CAMERA, PROTOCOLS, TestOptions
from reid_models.ranking import Ranking
from reid_models.scores import scores_of
from tests.benchmarks.runner import Result, call, compare, gaitfuse

WIDTHS = (24, 2048)  # the reference table's, and ResNet-50's
TENFOLD_WIDTH = 512
MOST_GB = 2


def scoring(bench):
    peer = bench.torchreid_side("score")
    for width in WIDTHS:
        folder = mars_table(bench, width)
        (result,) = compare(
            bench.rounds(),
            "scorings/s",
            lambda run: 1 / run.said["seconds"],
            {f"score, {width}-d": (partial(call, "scoring.score", folder / "table.parquet"), 5)},
            "torchreid's Cython evaluator",
            lambda _, folder=folder: peer(folder / "arrays.npz"),
        )
        ours, theirs = (result.details[side][0]["mAP"] for side in ("ours", "peer"))
        yield result.requiring("the same mAP", abs(ours - theirs) < 1e-5)


def tenfold(bench):
    run = gaitfuse("score", mars_table(bench, TENFOLD_WIDTH, 10) / "table.parquet", cwd=bench.work)
    result = Result(f"score ten times both, {TENFOLD_WIDTH}-d", "s", run.seconds, run.GB)
    yield result.requiring(f"under {MOST_GB} GB", run.GB < MOST_GB, queries=run.said["queries"])


def mars_table(bench, width, copies=1):
    """The reference embeddings, turned into `width` dimensions. Each copy has its own people."""
    reference = bench.real("protocols/mars-embeddings.parquet")

    def write(folder):
        folder.mkdir()
        labels, vectors = read_test_rows(reference, PROTOCOLS[CROSS_CAMERA])
        rng = np.random.default_rng(0)

        def copy(number):
            rotation, _ = np.linalg.qr(rng.standard_normal((width, vectors.shape[1]), np.float32))
            own = [
                replace(x, tracklet=f"{number}/{x.tracklet}", person=f"{number}/{x.person}")
                for x in labels
            ]
            return own, vectors @ rotation.T

        first = copy(0)
        write_table(folder / "table.parquet", [first, *map(copy, range(1, copies))], Provenance())
        np.savez(folder / "arrays.npz", **_as_arrays(*first))

    return bench.made(f"mars-{width}-{copies}", write)


def _as_arrays(labels, vectors):
    arrays = {}
    for side, splits in (("queries", QUERY_SPLITS), ("gallery", GALLERY_SPLITS)):
        rows = [label.split in splits for label in labels]
        arrays[side] = vectors[rows]
        for name in ("person", "camera"):
            _, codes = np.unique([getattr(label, name) for label in labels], return_inverse=True)
            arrays[f"{side}_{name}"] = codes[rows]
    return arrays


def score(table):
    labels, embeddings = read_test_rows(Path(table), PROTOCOLS[CROSS_CAMERA])
    started = time.perf_counter()
    scores = scores_of([Ranking(labels).outcome(embeddings, TestOptions())])
    return {"seconds": time.perf_counter() - started, "mAP": scores.mAP}
