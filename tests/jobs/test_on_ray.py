"""Whole commands, each in its own process with its own Ray."""

import base64
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from PIL import Image

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from jobs.embed import embed
from jobs.evaluate import evaluate
from jobs.recipe import load_recipe
from reid_models.saved_model import SavedModel
from tests.support import (
    GAITFUSE,
    LEAST_WARD_MAP,
    SHORT_FUSION,
    gaitfuse,
    gaitfuse_json,
    tiny,
    unpack,
)

pytestmark = pytest.mark.ray


def tracker(folder):
    uri = f"sqlite:///{folder}/gaitfuse-runs/mlflow.db"
    return mlflow.MlflowClient(uri, uri)


def only_run(folder):
    client = tracker(folder)
    (run,) = client.search_runs([client.get_experiment_by_name("gaitfuse").experiment_id])
    return run


def training(dataset, *overrides):
    settings = tiny("mie-small", *overrides)
    return [
        "train",
        "mie-small",
        "--data",
        dataset.path,
        "--workers",
        2,
        "--device",
        "cpu",
        *settings,
    ]


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "my runs é"
    folder.mkdir()
    arguments = training(dataset, "train.steps=8", "train.checkpoint_every=2")
    return folder, gaitfuse_json(*arguments, "--name", "first", "--register", "walkers", cwd=folder)


def test_prepare_splits_plain_folders_and_replaces_only_its_own_files(source, dataset, tmp_path):
    shutil.copytree(dataset.path, tmp_path / "data")
    (tmp_path / "data/notes.txt").write_text("mine")
    result = gaitfuse("prepare", source, "data", "--layout", "folders", "--overwrite", cwd=tmp_path)
    assert "30% of the people (4), drawn with seed 0" in result.stderr
    assert "78 tracklets, 624 frames, 13 people" in result.stdout
    prepared = Dataset(tmp_path / "data")
    assert len(prepared.in_splits("test")) == 24
    assert [prepared.signatures(i) for i in range(78)] == [dataset.signatures(i) for i in range(78)]
    assert (tmp_path / "data/notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_fault_that_a_worker_finds_leaves_no_dataset(source, tmp_path):
    shutil.copytree(source / "frames/001", tmp_path / "source/frames/001")
    shutil.copytree(source / "masks/001", tmp_path / "source/masks/001")
    Image.new("L", (320, 240)).save(tmp_path / "source/masks/001/view000/walk1/0001.png")
    result = gaitfuse("prepare", "source", "data", cwd=tmp_path)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert "its mask is 320x240" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_the_run_is_tracked(trained, dataset):
    folder, result = trained
    run, client = only_run(folder), tracker(folder)
    assert (run.info.run_id, run.info.status) == (result["run_id"], "FINISHED")
    assert run.data.tags["dataset.fingerprint"] == dataset.manifest.fingerprint
    assert len(run.data.tags["gaitfuse.source_sha256"]) == 64
    assert run.data.params["train.steps"] == "8"
    assert load_recipe(client.download_artifacts(result["run_id"], "recipe.yaml")).train.steps == 8
    for name in (
        "loss/cross_entropy",
        "loss/triplet",
        "loss/mse",
        "tracklets_per_second",
        "data_wait",
    ):
        assert [m.step for m in client.get_metric_history(result["run_id"], name)] == [*range(1, 9)]


def test_the_model_is_the_best_checkpoint_and_the_latest_is_kept_too(trained):
    folder, result = trained
    history = tracker(folder).get_metric_history(result["run_id"], "validation/mAP")
    assert result["best_step"] == max(history, key=lambda metric: (metric.value, metric.step)).step
    kept = {path.name: path for path in folder.glob("gaitfuse-runs/runs/first/checkpoints/step-*")}
    best = f"step-{result['best_step']:06d}"
    assert set(kept) == {best, "step-000008"}
    weights = (kept[best] / "weights.safetensors").read_bytes()
    assert hashlib.sha256(weights).hexdigest() == result["weights_sha256"]


def test_every_way_of_naming_the_model(trained, dataset):
    folder, result = trained
    storage = folder / "gaitfuse-runs"
    tracker(folder).set_registered_model_alias("walkers", "champion", "1")
    assert result["model"] == "models:/walkers/1"
    names = [result["model"], "models:/walkers@champion", "models:/walkers/latest", "first"]
    names += [result["run_id"], f"runs:/{result['run_id']}/model", storage / "runs/first/model"]
    (score,) = {evaluate(name, dataset.path, storage=storage).mAP for name in names}
    key = f"test/{dataset.manifest.fingerprint[:8]}/cross-camera/mAP"
    assert only_run(folder).data.metrics[key] == score
    for name, message in [
        ("models:/walker/1", "Did you mean 'walkers'"),
        ("models:/walkers/2", "newest is models:/walkers/1"),
        ("models:/walkers@other", "alias other not found"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(name, dataset.path, storage=storage)


SERVE = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model("models:/walkers/1")
embeddings = model.predict(pandas.DataFrame(json.load(sys.stdin))).tolist()
print(json.dumps([embeddings, sys.modules["reid_models"].__file__, "ray" in sys.modules]))
"""


def test_the_registered_version_carries_its_own_preprocessing(trained, source, dataset, tmp_path):
    folder, result = trained
    storage = folder / "gaitfuse-runs"
    embed(result["model"], dataset.path, tmp_path / "e", precision="float32", storage=storage)
    request = {
        kind: [
            [base64.b64encode(path.read_bytes()).decode() for path in sorted(walk.iterdir())]
            for walk in sorted((source / kind / "001").glob("*/*"))
        ]
        for kind in ("frames", "masks")
    }
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracker(folder).tracking_uri}
    answer = subprocess.check_output(
        [sys.executable, "-c", SERVE],
        input=json.dumps(request),
        text=True,
        cwd=tmp_path,
        env=environment,
    )
    embeddings, code, has_ray = json.loads(answer)
    expected = pq.read_table(tmp_path / "e")["embedding"].to_pylist()[:6]
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
    assert ("/code/reid_models/" in code, has_ray) == (True, False)
    assert not list(storage.rglob("*.pkl"))


def test_more_workers_than_the_cluster_can_hold(dataset, tmp_path):
    arguments = [*training(dataset, "train.batch=[4,1024]"), "--workers", 4096]
    result = gaitfuse(*arguments, cwd=tmp_path, timeout=120)
    assert result.returncode == 2
    assert "can never hold 4096 CPU workers" in result.stderr
    assert not (tmp_path / "gaitfuse-runs/runs").exists()


def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(dataset, tmp_path):
    # Each step multiplies the weights by about -9, so the first steps are sound.
    exploding = ["optimizer.name=adamw", "optimizer.weight_decay=1e4", "train.validation=none"]
    arguments = training(dataset, *exploding, "train.steps=500", "train.checkpoint_every=1")
    result = gaitfuse(*arguments, cwd=tmp_path)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    kept = SavedModel.load(Path(re.search(r"not finite.* is (\S+)\. Lower", result.stderr)[1]))
    assert all(value.isfinite().all() for value in kept.network.state_dict().values())
    assert only_run(tmp_path).info.status == "FAILED"


@pytest.mark.parametrize("moment", ["while Ray starts", "while training"])
def test_ctrl_c_leaves_no_process(moment, dataset, tmp_path):
    arguments = training(dataset, "train.steps=100000", "train.checkpoint_every=2")
    command = subprocess.Popen(
        [GAITFUSE, *map(str, arguments)],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's & ignores it
    )
    started, deadline = set(), time.monotonic() + 180
    try:
        while command.poll() is None and time.monotonic() < deadline:
            started |= set(psutil.Process(command.pid).children(recursive=True))
            if len(started) > 3 if moment == "while Ray starts" else any(tmp_path.rglob("step-*")):
                break
            time.sleep(0.2)
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        errors = command.communicate(timeout=60)[1]
        psutil.wait_procs(started, timeout=5)
        assert [process for process in started if is_alive(process)] == []
    finally:
        command.kill()
        for process in filter(is_alive, started):
            process.kill()
    assert (command.returncode, "Traceback" in errors) == (130, False), errors
    if moment == "while training":
        assert len(started) > 6
        assert only_run(tmp_path).info.status == "KILLED"


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_recommended_model_learns_on_real_colour_video(real_data, tmp_path):
    """A short form of tests/benchmarks/end_to_end.py. It needs DINOv2's pretrained weights."""
    prepared = gaitfuse_json(
        "prepare", unpack(real_data / "ward.tar.gz", tmp_path), "data", cwd=tmp_path
    )
    assert [prepared[key] for key in ("tracklets", "frames", "people")] == [210, 4786, 70]
    how = ["--workers", 2, "--device", "cpu", "--register", "ward", *SHORT_FUSION]
    gaitfuse_json("train", "fusion-small", "--data", "data", *how, cwd=tmp_path, timeout=1200)
    result = gaitfuse("evaluate", "models:/ward/1", "--data", "data", "--json", cwd=tmp_path)
    assert [line for line in result.stderr.splitlines() if "Embedding" not in line] == []
    scores = json.loads(result.stdout)
    assert (scores["queries"], scores["skipped_queries"]) == (105, 0)
    assert scores["mAP"] > LEAST_WARD_MAP


def test_mie_small_learns_its_training_people_from_real_walkers(real_data, tmp_path):
    """It needs ResNet-18's pretrained weights."""
    source = unpack(real_data / "kth-walkers.tar.gz", tmp_path)
    prepared = gaitfuse_json("prepare", source, "kth", cwd=tmp_path)
    assert [prepared[key] for key in ("tracklets", "frames", "people")] == [388, 12341, 25]
    how = ["--workers", 2, "--device", "cpu", "train.steps=60", "data.tracklet_length=2"]
    result = gaitfuse_json("train", "mie-small", "--data", "kth", *how, cwd=tmp_path, timeout=1200)
    assert result["losses"]["cross_entropy"] < 1.5  # it starts at ln 12, 2.5
