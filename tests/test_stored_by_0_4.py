"""What 0.4 stored, from rendered walkers, gives the same results, and in another folder too.

With `recipe.yaml` it trained the run `finished`, registered as walkers/1, and the run `stopped`,
which was killed at step 2 of 4. It ran two trials of `study.yaml`.
"""

import base64
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.walkers import write_walkers
from jobs.embed import embed
from jobs.evaluate import evaluate
from jobs.folds import held_out_people
from jobs.inspect import inspect
from jobs.model_source import load_model
from jobs.promote import promote
from jobs.register import register
from jobs.score import score
from jobs.selection import seen_test_people
from jobs.tracking import Tracker
from tests.data_prep.test_resume_and_append import files
from tests.support import gaitfuse_json, write_dataset
from tests.trees import write

STORED = Path(__file__).parent / "stored/version-2"
ITS_MAP = 0.416667
ITS_FINGERPRINT = "ccc8aa29534d0ad10b2a715e846af8ea47dbfa5841d250f3462d3b4e691e52bb"


@pytest.fixture
def old(tmp_path, monkeypatch):
    folder = Path(shutil.copytree(STORED, tmp_path / "moved here é"))
    with tarfile.open(folder / "storage.tar.xz") as archive:
        archive.extractall(folder)
    monkeypatch.setenv("GAITFUSE_STORAGE", str(folder / "storage"))
    return folder


def source_of(dataset, folder):
    """The files that the dataset was prepared from."""
    rows = ["person,camera,split,view,frames,masks"]
    for i, label in enumerate(dataset.labels):
        place = label.tracklet.removeprefix("frames/")
        for column, images in dataset.footage(i).take({"frames": [0, 1], "masks": [0, 1]}).items():
            for number, image in enumerate(images, 1):
                write(folder / column / place / f"{number:04d}.png", image)
        cells = label.person, label.camera, label.split, label.view
        rows.append(f"{','.join(cells)},frames/{place},masks/{place}")
    write(folder / "tracklets.csv", "\n".join(rows))
    return folder


@pytest.mark.parametrize("model", ["models:/walkers/1", "models:/walkers@champion", "finished"])
def test_the_registered_model_embeds_the_dataset_as_it_did(model, old):
    embed(model, old / "dataset", old / "now.parquet", precision="float32")
    now, then = (pq.read_table(old / n).to_pydict() for n in ("now.parquet", "embeddings.parquet"))
    np.testing.assert_allclose(now.pop("embedding"), then.pop("embedding"), atol=1e-5)
    assert now == then


def test_scores_fingerprint_and_validation_people_are_as_they_were(old, tmp_path):
    scores = evaluate("finished", old / "dataset", precision="float32")
    assert [scores.mAP, score(old / "embeddings.parquet").mAP] == pytest.approx([ITS_MAP] * 2, 1e-5)
    dataset = Dataset(old / "dataset")
    again = write_dataset(source_of(dataset, tmp_path / "source"), tmp_path / "again")
    assert inspect(dataset.path).fingerprint == again.fingerprint == ITS_FINGERPRINT
    description = load_model("finished", old / "storage").model.description
    assert held_out_people(again, again.in_splits("train"), 0, 3) == {*description.validated_on}
    assert [dataset.signatures(i) for i in range(16)] == [again.signatures(i) for i in range(16)]
    again.labels = [type(x)(x.tracklet, x.person, x.camera, "test") for x in again.labels]
    assert seen_test_people(again, description) == [f"00{n}" for n in range(1, 7)]


def test_new_versions_are_stored_where_the_folder_now_is(old):
    assert register("finished", "walkers").model == "models:/walkers/2"  # its dataset moved too
    assert promote("walkers", 2).previous == 1
    assert len(list(old.glob("storage/artifacts/models/*/artifacts/MLmodel"))) == 3
    again = old.rename(old.with_name("moved again"))
    found = [load_model(f"models:/walkers/{n}", again / "storage") for n in (1, 2)]
    assert (found[0].weights_sha256 == found[1].weights_sha256, old.exists()) == (True, False)
    shutil.rmtree(again / "storage/artifacts")
    with pytest.raises(InputError, match="keep its artifacts/ beside"):
        load_model("models:/walkers/1", again / "storage")


def test_a_move_follows_neither_the_old_path_nor_another_dataset(old, dataset):
    shutil.rmtree(old / "dataset")
    shutil.copytree(dataset.path, old / "dataset")
    shutil.rmtree(old / "storage/artifacts")
    client = Tracker(old / "storage").client
    run = client.get_run((old / "storage/runs/finished/mlflow-run-id").read_text())
    assert str(old) not in run.data.tags["dataset.path"]
    place = client.get_experiment(run.info.experiment_id).artifact_location
    assert place == (old / "storage/artifacts").as_uri()


def test_a_copy_of_the_storage_leaves_the_original_alone(old):
    load_model("finished", old / "storage")
    copy, before = shutil.copytree(old / "storage", old / "copy"), files(old / "storage")
    register("finished", "walkers", storage=copy)
    assert files(old / "storage") == before


def test_mlflow_itself_serves_the_model_with_the_code_stored_in_it(old):
    load_model("finished", old / "storage")
    script = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri("sqlite:///storage/mlflow.db")
model = mlflow.pyfunc.load_model("models:/walkers@champion")
print(model.predict(pandas.DataFrame([{"masks": json.load(sys.stdin)}])).tolist()[0])
"""
    masks = Dataset(old / "dataset").footage(0).take({"masks": [0, 1]})["masks"]
    request = json.dumps([base64.b64encode(each).decode() for each in masks])
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=request, cwd=old, text=True
    )
    then = pq.read_table(old / "embeddings.parquet")["embedding"][0].as_py()
    np.testing.assert_allclose(json.loads(printed.splitlines()[-1]), then, atol=1e-5)


def test_the_dataset_is_appended_to_and_then_overwritten(old, tmp_path, prepare):
    target = old / "dataset"
    source = source_of(Dataset(target), tmp_path / "source")
    assert prepare(source, target, append=True).fingerprint == ITS_FINGERPRINT
    write_walkers(tmp_path / "new", 9, 0, views=(45,), walks=1, frames=2, seed=1)
    shutil.rmtree(tmp_path / "new/frames")
    for person in range(1, 9):
        shutil.rmtree(tmp_path / f"new/masks/00{person}")
    assert prepare(tmp_path / "new", target, layout="folders", append=True).tracklets == 17
    then, now, wanted = Dataset(STORED / "dataset"), Dataset(target), {"frames": [0], "gei": [0]}
    assert all(now.footage(i).take(wanted) == then.footage(i).take(wanted) for i in range(16))
    prepare(source, target, overwrite=True)
    assert files(target) == [
        "index-g2.parquet",
        "manifest.json",
        "shards",
        "shards/00000-g2.parquet",
    ]


@pytest.mark.ray
def test_the_stopped_run_and_the_study_go_on(old):
    how = ["--data", "dataset", "--workers", 1, "--name"]
    resumed = gaitfuse_json("train", "recipe.yaml", *how, "stopped", cwd=old)
    assert resumed["run_id"] == (old / "storage/runs/stopped/mlflow-run-id").read_text()
    models = (load_model(name, old / "storage").model for name in ("stopped", "finished"))
    torch.testing.assert_close(*(each.network.state_dict() for each in models), atol=1e-5, rtol=0)

    ledger = old / "storage/studies/study/study.json"
    before = json.loads(ledger.read_text())
    result = gaitfuse_json("tune", "study.yaml", "--trials", 3, *how, "study", cwd=old)
    assert (result["run_id"], result["trials"]) == (before["run_id"], 3)
    assert json.loads(ledger.read_text())["trials"][:2] == before["trials"]
    assert load_model(result["best"]["model"], old / "storage").model.description.step == 4
