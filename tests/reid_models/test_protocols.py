"""Each protocol against its rule, written out literally."""

from collections import Counter
from itertools import product
from statistics import fmean, pvariance

import numpy as np
import pytest
from scipy import stats

from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts.casia_b import CONDITIONS, VIEWS
from reid_models.intervals import interval
from reid_models.metrics import QueryResult
from reid_models.protocols import PROTOCOLS, TestOptions
from reid_models.ranking import Ranking, Trial
from reid_models.scores import by_difference, scores_of


def embedded(labels, rng):
    people = np.unique([label.person for label in labels], return_inverse=True)[1]
    vectors = rng.normal(size=(people.max() + 1, 6))[people] + rng.normal(size=(len(labels), 6))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def walk_down(hits):
    """Rank 1 and average precision."""
    return hits[0], np.mean([np.mean(hits[: n + 1]) for n, hit in enumerate(hits) if hit])


def casia_b(people):
    return [
        Labels(f"{person}/{walk}/{view}", f"{person:03d}", view, "", view, walk)
        for person, walk, view in product(people, CONDITIONS, VIEWS)
    ]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("casia-b", {"train": 74 * 10, "gallery": 50 * 4, "query": 50 * 6}),
        (
            "casia-b-mie",
            {"train": 84 * 4, "val": 84 * 2, "gallery": 40 * 2, "query": 40 * 4, "junk": 124 * 4},
        ),
    ],
)
def test_casia_bs_walks_in_each_split(name, counts):
    labels = PROTOCOLS[name].divided(casia_b(range(1, 125)))
    assert Counter(label.split for label in labels if label.view == "090") == counts


@pytest.mark.parametrize(("name", "gallery_walks"), [("casia-b", 4), ("casia-b-mie", 2)])
def test_casia_b_is_the_mean_of_its_110_cells(name, gallery_walks):
    rng = np.random.default_rng(0)
    labels = PROTOCOLS[name].divided([x for x in casia_b(range(85, 90)) if rng.random() > 0.25])
    vectors = embedded(labels, rng)
    scores = scores_of([Ranking(labels, PROTOCOLS[name]).outcome(vectors, TestOptions())])
    probes = {"nm": ("nm-05", "nm-06"), "bg": ("bg-01", "bg-02"), "cl": ("cl-01", "cl-02")}
    assert list(scores.conditions) == list(probes)[: 3 if name == "casia-b" else 2]
    walks, skipped = CONDITIONS[4 : 4 + gallery_walks], 0
    for condition, actual in scores.conditions.items():
        cells = {}
        for own, other in product(VIEWS, VIEWS):
            gallery = [i for i, x in enumerate(labels) if x.view == other and x.condition in walks]
            lists = [
                [
                    labels[i].person == x.person
                    for i in sorted(gallery, key=lambda i: -vectors[i] @ v)
                ]
                for x, v in zip(labels, vectors, strict=True)
                if x.view == own != other and x.condition in probes[condition]
            ]
            skipped += sum(not any(hits) for hits in lists)
            if lists:
                cells[int(own), int(other)] = np.mean(
                    [walk_down(h) for h in lists if any(h)], axis=0
                )
        assert len(cells) == 110
        ten = np.array(
            [
                np.mean(
                    [cell for (a, b), cell in cells.items() if abs(a - b) == difference], axis=0
                )
                for difference in range(18, 181, 18)
            ]
        )
        expected = np.mean(list(cells.values()) if name == "casia-b" else ten, axis=0)
        assert [actual.rank1, actual.mAP] == pytest.approx(expected)
        for column, table in enumerate([actual.rank1_by_difference, actual.mAP_by_difference]):
            assert list(table.values.values()) == pytest.approx(ten[:, column])
            assert [table.mean, table.variance] == pytest.approx(
                [ten.mean(0)[column], ten.var(0)[column]]
            )
    assert (scores.rank1, scores.skipped_pairs) == (scores.conditions["nm"].rank1, skipped)


def test_the_mie_papers_row_has_its_mean_and_variance():
    row = [985, 972, 965, 948, 946, 934, 929, 924, 926, 967]  # of a thousand
    trials = [
        Trial(Labels("", "", "", "", "000"), view, QueryResult(0, 0, 1 if n < hits else 2))
        for view, hits in zip(VIEWS[1:], row, strict=True)
        for n in range(1000)
    ]
    table = by_difference(trials, "rank1")
    assert (round(100 * table.mean, 2), round(10_000 * table.variance, 2)) == (94.96, 4.19)
    assert (table.mean, table.variance) == pytest.approx((fmean(row) / 1e3, pvariance(row) / 1e6))


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("ccvid", lambda a, b: a.camera == b.camera),
        ("changed-clothes", lambda a, b: a.camera == b.camera or a.clothes == b.clothes),
        ("same-clothes", lambda a, b: a.camera == b.camera or a.clothes != b.clothes),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_ccvids_three_protocols(name, left_out, seed):
    rng = np.random.default_rng(seed)
    labels = [
        Labels(str(n), *map(str, rng.integers(0, [12, 3])), ["query", "gallery"][n % 2], clothes=c)
        for n, c in enumerate(rng.choice(["coat", "shirt"], 80))
    ]
    vectors = embedded(labels, rng)
    lists = [
        [
            labels[i].person == query.person
            for i in np.argsort(-vectors @ vector)
            if i % 2 and not (labels[i].person == query.person and left_out(query, labels[i]))
        ]
        for query, vector in zip(labels[::2], vectors[::2], strict=True)
    ]
    outcome = Ranking(labels, PROTOCOLS[name]).outcome(vectors, TestOptions(), detail=True)
    scores, matched = scores_of([outcome]), [hits for hits in lists if any(hits)]
    assert [scores.rank1, scores.mAP] == pytest.approx(np.mean([*map(walk_down, matched)], axis=0))
    assert scores.skipped_queries == 40 - len(matched)
    shown = [[a.person == trial.query.person for a in trial.answers] for trial in outcome.whole]
    assert shown == [hits[:8] for hits in matched]


def test_a_protocol_names_the_label_that_it_lacks():
    labels = [Labels("walk", "a", camera, "test") for camera in "12"]
    with pytest.raises(InputError, match="clothes, and walk has none"):
        Ranking(labels, PROTOCOLS["changed-clothes"])
    with pytest.raises(InputError, match="condition nm-01"):
        PROTOCOLS["casia-b"].divided(labels)


def test_one_view_alone_is_refused():
    labels = PROTOCOLS["casia-b"].divided([x for x in casia_b([80, 81]) if x.view == "090"])
    with pytest.raises(InputError, match="match from another view"):
        Ranking(labels, PROTOCOLS["casia-b"])


def test_the_interval_is_students_over_people_however_many_queries_each_has():
    means = np.random.default_rng(0).uniform(0.3, 0.7, 9)
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    for queries in (1, 50):
        trials = [(Trial(Labels("", str(n), "", ""), None, None), 1) for n in range(9)] * queries
        assert interval(trials, np.tile(means, queries)) == pytest.approx(tuple(expected))
    assert interval(trials[:1], means[:1]) is None
