"""Benchmarks from their files to their reports, and training on several datasets."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.walkers import write_walkers
from jobs.divisions import training_data
from jobs.embed import embed
from jobs.evaluate import evaluate
from jobs.recipe import load_recipe
from jobs.score import score
from jobs.train_loop import training_events
from jobs.train_plan import plan_training
from tests.jobs.test_on_ray import tracker
from tests.reid_models.cases import CPU
from tests.support import gaitfuse, gaitfuse_json, tiny, write_dataset
from tests.trees import casia_b_archives, two_cameras, write

PEOPLE = [1, 2, 3, 4, 75, 76, 85, 86, 87]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(recipe, datasets, folder, protocol=None, split=None):
    tracklets, divisions = training_data(datasets, protocol, split)
    settings = load_recipe(recipe, tiny(recipe, "train.validation=none"))
    *_, last = training_events(plan_training(settings, tracklets, None, divisions), CPU)
    last.model.save(Path(folder))
    return folder


@pytest.fixture(scope="module")
def casia(tmp_path_factory):
    folder = tmp_path_factory.mktemp("casia")
    dataset = write_dataset(casia_b_archives(folder / "source", PEOPLE), folder / "data")
    for protocol in ("casia-b", "casia-b-mie"):
        trained("gaitset", [dataset], folder / protocol, protocol)
    return folder


@pytest.fixture(scope="module")
def ilids(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ilids")
    return write_dataset(two_cameras(folder / "source", range(1, 11)), folder / "data")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text = re.sub(r"\s+", " ", f"{self.text} {data}")


def test_a_model_is_tested_under_its_own_protocol_and_never_on_its_people(casia, tmp_path):
    standard, mie = (evaluate(casia / name, casia / "data") for name in ("casia-b", "casia-b-mie"))
    assert (standard.protocol, standard.queries, standard.gallery) == ("casia-b", 5 * 66, 5 * 44)
    assert (mie.protocol, mie.queries, mie.gallery) == ("casia-b-mie", 3 * 44, 3 * 22)
    assert evaluate(casia / "casia-b", casia / "data", protocol="casia-b-mie").queries == 3 * 44
    # Other files of the same people, as when videos are prepared after masks.
    other = casia_b_archives(tmp_path / "source", [75, 85], views=("010", "020"))
    shutil.unpack_archive(other / "075.tar.gz", other, filter="data")
    for data in (casia / "data", write_dataset(other / "075", tmp_path / "data").path):
        with pytest.raises(InputError, match=r"such as '075'.*trained under casia-b-mie"):
            evaluate(casia / "casia-b-mie", data, protocol="casia-b")


def test_a_table_is_scored_under_the_protocol_it_was_written_for(casia):
    how = {"model": casia / "casia-b-mie", "data": casia / "data", "precision": "float32"}
    embed(out="mie.parquet", **how)
    scores, expected = score("mie.parquet"), evaluate(**how)
    assert (scores.protocol, scores.mAP) == ("casia-b-mie", pytest.approx(expected.mAP, abs=1e-3))
    with pytest.raises(InputError, match="embed --protocol casia-b`"):
        score("mie.parquet", protocol="casia-b")
    embed(out="standard.parquet", protocol="casia-b", **how)
    with pytest.raises(InputError, match="trained or validated on 2"):
        score("standard.parquet")


def test_the_report_holds_the_scores_and_the_papers_and_loads_nothing(casia):
    scores = evaluate(casia / "casia-b-mie", casia / "data", report="r.html")
    page, table = Page(scores.report), scores.conditions["bg"].rank1_by_difference
    ours = " ".join(f"{100 * value:.1f}" for value in (*table.values.values(), table.mean))
    assert f"Rank 1 {ours} {10_000 * table.variance:.2f} MIE, as published 96.8 94.2" in page.text
    assert "it queries 3 people, and the benchmark has 40" in page.text
    assert page.addresses and all(a.startswith("data:image/jpeg") for a in page.addresses)
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(casia / "casia-b-mie", casia / "data", report="r.html")
    bare = Page(evaluate(casia / "casia-b-mie", casia / "data", pictures=False).report)
    assert (bare.addresses, bare.text) == ([], page.text)


def test_names_in_a_report_stay_text(casia, dataset_with):
    def rename(row):
        row.update(person=f"<script>{row['person']}", camera=f"<a href='{row['camera']}'>", view="")

    page = Page(evaluate(casia / "casia-b", dataset_with(rename).path, pictures=False).report)
    assert ({"script", "a"} & page.tags, "<script>011" in page.text) == (set(), True)
    assert "Rank 1 by camera" in page.text
    assert "trained on other data" in page.text
    assert "as published" not in page.text


def test_scores_survive_a_report_that_cannot_be_written(casia, capsys):
    storage = write(Path("a-file"))
    assert evaluate(casia / "casia-b", casia / "data", storage=storage).report is None
    assert "Cannot write the report" in capsys.readouterr().err


def test_a_model_keeps_to_its_split_and_a_stranger_takes_all_ten(ilids, dataset):
    own = trained("appearance", [ilids], "own", split=3)
    scores = evaluate(own, ilids.path)
    assert (list(scores.splits), scores.queries, scores.gallery) == (["3"], 5, 5)
    assert set(scores.mAP_by_person) == set(ilids.manifest.splits["ilids-vid"][3].test)
    for split, message in [(4, "under ilids-vid split 3"), (10, "0 to 9, or all")]:
        with pytest.raises(InputError, match=message):
            evaluate(own, ilids.path, split=split)

    how = {"model": trained("appearance", [dataset], "stranger"), "precision": "float32"}
    each = [evaluate(data=ilids.path, split=n, **how).mAP for n in range(10)]
    assert evaluate(data=ilids.path, **how).mAP == pytest.approx(np.mean(each))
    assert len(set(each)) > 1
    with pytest.raises(InputError, match="has one split"):
        evaluate(data=dataset.path, split=0, **how)


def test_training_on_several_datasets_keeps_their_people_apart(dataset, ilids, dataset_with):
    write_walkers(Path("namesakes").resolve(), 2, 2, views=(0, 90), walks=1, frames=2, seed=1)
    namesakes = write_dataset(Path("namesakes").resolve(), Path("namesakes/data").resolve())
    tracklets, divisions = training_data([dataset, namesakes, ilids], "ilids-vid", 2)
    assert len({tracklets.labels[i].person for i in tracklets.in_splits("train")}) == 10 + 2 + 5
    assert [*map(str, divisions.values())] == ["cross-camera", "cross-camera", "ilids-vid split 2"]
    model = trained("appearance", [dataset, namesakes], "model")
    assert [evaluate(model, d.path).queries for d in (dataset, namesakes)] == [18, 4]
    resplit = dataset_with(lambda row: row.update(split="test"))
    with pytest.raises(InputError, match="trained or validated on 10"):
        evaluate(model, resplit.path)
    with pytest.raises(InputError, match="both hold the person '001'"):
        training_data([dataset, Dataset(dataset.path)], None, None)


@pytest.mark.ray
def test_one_command_trains_and_averages_the_splits(tmp_path):
    source = two_cameras(tmp_path / "source", range(1, 9))
    halves = [[f"person00{n}" for n in half] for half in ("1234", "5678")]
    splits = [dict(zip(("train", "test"), order, strict=True)) for order in (halves, halves[::-1])]
    write(source / "splits.json", str(splits).replace("'", '"'))
    write_dataset(source, tmp_path / "data")
    command = ["train", "appearance", "--data", "data", "--split", "all", "--name", "both"]
    command += tiny("appearance", "train.validation=none")
    first, result = (gaitfuse_json(*command, cwd=tmp_path) for _ in range(2))
    assert (result["run_id"], result["runs"]) == (first["run_id"], first["runs"])
    each = [evaluate(run["model"], "data") for run in result["runs"]]
    assert [sorted(scores.mAP_by_person) for scores in each] == halves[::-1]
    assert result["scores"]["mAP"] == pytest.approx(np.mean([scores.mAP for scores in each]))
    client = tracker(tmp_path)
    child, parent = (client.get_run(run["run_id"]) for run in (result["runs"][1], result))
    assert (child.data.tags["mlflow.parentRunId"], parent.info.status) == (
        result["run_id"],
        "FINISHED",
    )
    (logged,) = client.list_artifacts(result["run_id"], "reports")
    report = Path(client.download_artifacts(result["run_id"], logged.path, tmp_path))
    assert report.read_text() == Path(result["scores"]["report"]).read_text()
    assert "the mean of 2 splits" in Page(report).text


@pytest.mark.ray
def test_rendered_casia_b_with_its_real_gaps_under_both_protocols(real_data, tmp_path):
    empty = (real_data / "protocols/casia-b-empty-sequences.txt").read_text().split()
    casia_b_archives(tmp_path / "source", range(1, 125), empty)
    summary = gaitfuse_json("prepare", "source", "data", cwd=tmp_path)
    assert (summary["tracklets"], summary["people"]) == (124 * 110 - len(empty), 124)
    assert sorted(summary["skipped_files"]) == [f"{n[:3]}/{n[4:9]}/{n[10:]}" for n in empty]
    for protocol, queries in [("casia-b", 50 * 66 - 2), ("casia-b-mie", 40 * 44)]:
        how = ["--data", "data", "--protocol", protocol]
        settings = tiny("gaitset", "train.checkpoint_every=3")
        gaitfuse_json("train", "gaitset", *how, "--name", protocol, *settings, cwd=tmp_path)
        scores = gaitfuse_json("evaluate", protocol, *how, cwd=tmp_path)
        assert (scores["queries"], scores["skipped_queries"]) == (queries, 0)
        assert "like for like" not in Page(scores["report"]).text
    how = ["--data", "data", "--protocol", "casia-b"]
    result = gaitfuse("evaluate", "casia-b-mie", *how, cwd=tmp_path)
    assert (result.returncode, "on 10 of the test people" in result.stderr) == (2, True)
