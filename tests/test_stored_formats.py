"""What the first release stored, from rendered walkers, still opens whole."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.footage import load_footage
from data_prep.images import encode_mask
from jobs.embed import embed
from jobs.evaluate import evaluate
from jobs.inspect import inspect
from jobs.score import score
from jobs.selection import seen_test_people
from reid_models.saved_model import Description
from reid_models.serving import ServedModel
from tests.trees import walk

FIRST = Path(__file__).parent / "stored/version-1"
ITS_MAP = 0.311111  # as that release scored them


def test_the_model_embeds_the_dataset_as_it_did(tmp_path):
    embed(FIRST / "model", FIRST / "dataset", tmp_path / "e", precision="float32")
    now, then = (
        pq.read_table(p).to_pydict() for p in (tmp_path / "e", FIRST / "embeddings.parquet")
    )
    np.testing.assert_allclose(now.pop("embedding"), then.pop("embedding"), atol=1e-5)
    assert now == then


def test_scores_are_as_they_were(tmp_path):
    evaluated = evaluate(FIRST / "model", FIRST / "dataset", precision="float32", storage=tmp_path)
    assert [evaluated.mAP, score(FIRST / "embeddings.parquet").mAP] == pytest.approx(
        [ITS_MAP] * 2, abs=1e-6
    )
    assert inspect(FIRST / "dataset", worst=True, storage=tmp_path).frames == 20


def test_the_models_training_people_are_still_recognised():
    dataset = Dataset(FIRST / "dataset")
    dataset.labels = [type(x)(x.tracklet, x.person, x.camera, "test") for x in dataset.labels]
    assert seen_test_people(dataset, Description.read(FIRST / "model")) == ["001", "002"]


def test_the_dataset_can_be_appended_to(source, tmp_path, prepare):
    shutil.copytree(FIRST / "dataset", tmp_path / "data")
    shutil.copytree(source / "masks/009", tmp_path / "new/masks/009")
    assert prepare(tmp_path / "new", tmp_path / "data", append=True).tracklets == 16
    old, new = Dataset(FIRST / "dataset"), Dataset(tmp_path / "data")
    wanted = {"frames": [0, 1], "gei": [0]}
    assert all(new.footage(i).take(wanted) == old.footage(i).take(wanted) for i in range(10))
    with pytest.raises(InputError, match="not known to be the same"):
        prepare(source, tmp_path / "data", append=True)


def test_a_model_is_served_with_the_gait_inputs_that_it_learned_from():
    masks = {n: encode_mask(mask[:, 20:]) for n, (_, mask) in enumerate(walk(0, 90, 30))}
    then = ServedModel.load(FIRST / "model").footage("", {}, masks).columns
    now = load_footage("", {}, masks, {}).columns
    mean = np.mean([np.frombuffer(each, np.uint8) for each in then["silhouettes"]], axis=0)
    assert np.abs(np.frombuffer(then["gei"][0], np.uint8) - mean).max() <= 0.5
    assert then["gei"] != now["gei"]
    stored = Dataset(FIRST / "dataset").footage(0).take({"masks": [0, 1], "quality": [0, 1]})
    served = ServedModel.load(FIRST / "model").footage("", {}, dict(enumerate(stored["masks"])))
    assert served.columns["quality"] == pytest.approx(stored["quality"])
