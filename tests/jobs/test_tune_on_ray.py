"""Whole studies, at a tiny size."""

import json
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from data_prep.dataset import Dataset
from jobs.evaluate import evaluate
from jobs.model_source import load_model
from jobs.recipe import load_recipe
from tests.jobs.test_on_ray import tracker
from tests.servers import kill_with_children
from tests.support import (
    GAITFUSE,
    gaitfuse,
    gaitfuse_json,
    kill_a_worker,
    tiny,
    write_dataset,
)
from tests.trees import write

pytestmark = pytest.mark.ray

# The untuned recipe learns. Of the others, one cannot, and one diverges.
STUDY = """
recipe: gaitset-small
settings: {optimizer.lr: 1.0e-2, optimizer.schedule: constant, train.checkpoint_every: 20}
vary:
  optimizer.lr: {choices: [1.0e-12, 1.0e+30]}
"""


def children(folder, parent):
    client = tracker(folder)
    runs = client.search_runs([client.get_run(parent).info.experiment_id], order_by=["start_time"])
    return [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent]


def trials_in(folder):
    path = folder / "gaitfuse-runs/studies/s/study.json"
    return json.loads(path.read_text())["trials"] if path.exists() else []


def choices(folder):
    return [[t[key] for key in ("params", "state", "steps", "curve")] for t in trials_in(folder)]


def searching(folder, data):
    settings = [each for each in tiny("gaitset") if not each.startswith("train.steps")]
    study = write(folder / "study.yaml", STUDY)
    return ["tune", study, "--data", data, "--name", "s", *settings, "train.steps=80"]


@pytest.fixture(scope="module")
def study(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, gaitfuse_json(*searching(folder, dataset.path), cwd=folder)


def test_each_trial_ends_in_its_true_state(study, dataset):
    folder, result = study
    assert (result["trials"], set(result["states"].values())) == (3, {1})
    ends = {r.data.tags["trial.state"]: r.info.status for r in children(folder, result["run_id"])}
    assert ends == {"finished": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
    assert tracker(folder).get_run(result["run_id"]).info.status == "FINISHED"
    by_state = {trial["state"]: trial for trial in trials_in(folder)}
    assert by_state["pruned"]["steps"] in (20, 40)
    assert "not finite" in by_state["failed"]["reason"]

    best, root = result["best"], folder / "gaitfuse-runs"
    assert (best["number"], best["score"]) == (0, max(s for _, s in by_state["finished"]["curve"]))
    assert load_recipe(best["recipe"]).optimizer.lr == best["params"]["optimizer.lr"] == 0.01
    assert evaluate(best["model"], dataset.path, storage=root).queries == 18
    kept = [str(p.relative_to(root / "studies/s")) for p in root.glob("studies/**/*.safetensors")]
    assert kept == ["trials/0/model/weights.safetensors"]


def test_the_best_is_refitted_on_all_training_people_and_registered_once(study, dataset):
    folder, first = study
    again = [*searching(folder, dataset.path), "--refit", "--register", "tuned"]
    for _ in range(2):
        result = gaitfuse_json(*again, cwd=folder)
        assert (result["run_id"], result["best"]["model"]) == (first["run_id"], "models:/tuned/1")
    assert (
        len(load_model("models:/tuned/1", folder / "gaitfuse-runs").model.description.trained_on)
        == 10
    )
    assert len(children(folder, first["run_id"])) == 4
    assert "another train.steps" in gaitfuse(*again, "train.steps=81", cwd=folder).stderr


def test_killed_and_resumed_with_other_test_images_it_makes_the_same_choices(
    study, source, tmp_path
):
    other = Path(shutil.copytree(source, tmp_path / "source"))
    for image in other.glob("masks/01[123]/*/*/*.png"):
        shutil.copy(source / "masks/011/view000/walk1/0001.png", image)
    data = write_dataset(other, tmp_path / "data")
    assert (
        data.fingerprint
        != json.loads((study[0] / "gaitfuse-runs/studies/s/study.json").read_text())["identity"][
            "--data"
        ][0]
    )

    arguments = searching(tmp_path, data.path)
    command = subprocess.Popen([GAITFUSE, *map(str, arguments)], cwd=tmp_path)
    while command.poll() is None and len(trials_in(tmp_path)) < 2:
        time.sleep(0.02)
    kill_with_children(command)
    first, _ = trials_in(tmp_path)
    result = gaitfuse_json(*arguments, cwd=tmp_path)
    assert trials_in(tmp_path)[0] == first
    assert choices(tmp_path) == choices(study[0])
    runs = children(tmp_path, result["run_id"])
    assert Counter(run.data.tags["trial.number"] for run in runs) == {"0": 1, "1": 1, "2": 1}
    assert [run.data.tags["trial.state"] for run in runs] == [
        t["state"] for t in trials_in(tmp_path)
    ]


def test_a_grid_on_two_workers_outlives_a_killed_one(dataset, tmp_path):
    text = "recipe: gaitset\nvariants: {Long: {train.steps: 150}, Short: {train.steps: 3}}"
    arguments = ["tune", write(tmp_path / "grid.yaml", text), "--data", dataset.path, "--name", "s"]
    settings = [each for each in tiny("gaitset") if not each.startswith("train.steps")]
    arguments += ["--workers", 2, *settings, "train.checkpoint_every=10", "--json"]
    command = subprocess.Popen(
        [GAITFUSE, *map(str, arguments)],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    while command.poll() is None and not any(trial["curve"] for trial in trials_in(tmp_path)):
        time.sleep(0.1)
    kill_a_worker(command)
    output, notes = command.communicate(timeout=300)
    result = json.loads(output)
    assert (result["states"], result["best"]) == ({"finished": 2, "pruned": 0, "failed": 0}, None)
    assert b"lack of memory. Starting again from the last checkpoint" in notes
    (_, row), restarted = result["variants"], trials_in(tmp_path)[0]
    history = tracker(tmp_path).get_metric_history(restarted["run_id"], "lr")
    assert sorted(each.step for each in history) == [*range(1, 151)]
    assert [step for step, _ in restarted["curve"]] == [*range(10, 151, 10)]
    assert trials_in(tmp_path)[1]["test"]["queries"] == len(Dataset(dataset.path).in_splits("test"))
    assert (
        f"| Short | 1 | {100 * row['means']['mAP']:.1f} |"
        in (tmp_path / "gaitfuse-runs/studies/s/table.md").read_text()
    )
    logged = {each.path for each in tracker(tmp_path).list_artifacts(result["run_id"])}
    assert logged >= {"table.md", "table.csv", "table.tex", "plot.png", "report.html"}
