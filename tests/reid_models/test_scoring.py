import numpy as np
import pytest

from data_prep.errors import InputError
from data_prep.labels import Labels
from reid_models import ranking
from reid_models.metrics import judge, ranks_of
from reid_models.postprocessing import Reranker, unit_length
from reid_models.protocols import TestOptions
from reid_models.ranking import Ranking
from tests.support import cross_camera


def random_case(seed, count=80):
    rng = np.random.default_rng(seed)
    people, cameras = rng.integers(0, 20, count), rng.integers(0, 3, count)
    splits = rng.choice(["query", "gallery", "test", "junk", "train"], count)
    labels = [
        Labels("", str(p), str(c), s) for p, c, s in zip(people, cameras, splits, strict=True)
    ]
    return labels, (rng.normal(size=(20, 8))[people] + rng.normal(size=(count, 8))).astype(
        np.float32
    )


def test_one_hit_at_rank_two():
    (result,) = judge([ranks_of(np.array([0.5]), np.array([0.1, 0.9]))])
    assert (result.average_precision, result.trapezoid_precision, result.first_match) == (
        0.5,
        0.25,
        2,
    )


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_a_walk_down_each_ranked_list(seed, monkeypatch):
    monkeypatch.setattr(ranking, "SIMILARITIES_AT_ONCE", 100)
    labels, embeddings = random_case(seed)
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    precisions, firsts, skipped = [], [], 0
    for query, vector in zip(labels, unit, strict=True):
        if query.split not in ("query", "test"):
            continue
        hits = [
            labels[i].person == query.person
            for i in np.argsort(-unit @ vector)
            if labels[i].split in ("gallery", "test")
            and (labels[i].person, labels[i].camera) != (query.person, query.camera)
        ]
        skipped += not any(hits)
        if any(hits):
            precisions.append(
                np.mean([np.mean(hits[: n + 1]) for n, hit in enumerate(hits) if hit])
            )
            firsts.append(hits.index(True))
    scores = cross_camera(labels, embeddings)
    assert (scores.queries, scores.skipped_queries) == (len(firsts), skipped)
    assert scores.mAP == pytest.approx(np.mean(precisions))
    assert scores.rank5 == pytest.approx(np.mean(np.array(firsts) < 5))


def test_collapsed_embeddings_score_badly_in_any_order():
    labels = [Labels("", person, camera, "test") for person in "ab" for camera in "12"]
    assert cross_camera(labels, np.ones((4, 3), np.float32)).rank1 == 0


@pytest.mark.parametrize(
    ("split", "message"), [("test", "match on another camera"), ("query", "0 gallery tracklets")]
)
def test_nothing_to_score_is_refused(split, message):
    with pytest.raises(InputError, match=message):
        Ranking([Labels("", person, "1", split) for person in "aab"])


def test_camera_mean_removal_undoes_a_camera_shift():
    people, shifts = np.eye(6, dtype=np.float32)[:4], 5 * np.eye(6, dtype=np.float32)[4:]
    labels = [Labels("", p, c, "test") for c in "12" for p in "abcd"]
    embeddings = np.concatenate([people + shift for shift in shifts])
    assert cross_camera(labels, embeddings).rank1 == 0
    scores = cross_camera(labels, embeddings, TestOptions(remove_camera_mean=True))
    assert (scores.rank1, scores.options) == (1, ["remove-camera-mean"])


@pytest.mark.parametrize("count", [5, 90])
def test_reranking_is_the_published_method(count):
    vectors = unit_length(random_case(0, count)[1])
    distances = ((vectors[:, None] - vectors) ** 2).sum(axis=2).astype(np.float64)
    distances /= distances.max(axis=1, keepdims=True)
    order = distances.argsort(axis=1)

    def reciprocal(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    codes = np.zeros((count, count))
    for i in range(count):
        halves = [reciprocal(j, 10) for j in reciprocal(i, 20)]
        taken = [half for half in halves if 3 * len(half & reciprocal(i, 20)) > 2 * len(half)]
        members = list(reciprocal(i, 20).union(*taken))
        codes[i, members] = np.exp(-distances[i, members]) / np.exp(-distances[i, members]).sum()
    codes = codes[order[:, :6]].mean(axis=1)
    jaccard = 1 - np.minimum(codes[:, None], codes).sum(2) / np.maximum(codes[:, None], codes).sum(
        2
    )
    queries, gallery = np.arange(3), np.arange(1, count)
    actual = Reranker(vectors).adjust(vectors[queries] @ vectors[gallery].T, queries, gallery)
    np.testing.assert_allclose(-actual, (0.7 * jaccard + 0.3 * distances)[:3, 1:], atol=1e-5)
