"""Two commands under one name, and a run that is killed on its way into the registry."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from data_prep import locks
from data_prep.errors import InputError, LeaseLost
from data_prep.storage import locate
from jobs.evaluate import evaluate
from jobs.outbox import Outbox
from jobs.register import register
from jobs.registry import Registry
from jobs.run_folder import RESULT, RunFolder
from jobs.tracking import Tracker
from jobs.train import run_training
from jobs.train_loop import training_events
from jobs.tune import tune
from tests.jobs.test_on_ray import tracker
from tests.reid_models.cases import CPU, plan_for
from tests.support import GAITFUSE, tiny
from tests.trees import write

DYING_TWICE = """
import sys
from cluster.session import ray_session
from jobs import train
from jobs.run_folder import RESULT, RunFolder

def die(*_, **__):
    raise KeyboardInterrupt

def attempt():
    try:
        train.train("gaitset", sys.argv[1], sys.argv[2:], name="run", workers=1, register="reid")
    except KeyboardInterrupt:
        print("died", flush=True)
        input()

with ray_session():
    train.write_card, write_card = die, train.write_card
    attempt()
    train.write_card, write = write_card, RunFolder.write
    RunFolder.write = lambda self, name, text: die() if name == RESULT else write(self, name, text)
    attempt()
    RunFolder.write = write
    attempt()
"""


@pytest.mark.parametrize("change", ["seed=0", "seed=1"])
def test_a_run_that_finished_meanwhile_is_not_taken_for_ones_own(
    change, dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr("jobs.train._workers_for", lambda *_: None)
    folder, second = RunFolder(tmp_path / "run"), plan_for("gaitset", dataset, change)
    folder.check(second)
    with folder.opened(plan_for("gaitset", dataset)):
        folder.write(RESULT, "{}")
    with pytest.raises(InputError, match="Choose another --name"):
        run_training(second, folder, setup=None)


def test_another_programs_run_folder_is_left_alone(dataset, tmp_path):
    for kind in ("runs", "studies"):
        write(tmp_path / kind / "exp/checkpoints/step-000001/theirs.pt", "theirs")
    with pytest.raises(InputError, match="Choose another --name"):
        RunFolder(tmp_path / "runs/exp").check(plan_for("gaitset", dataset))
    study = write(tmp_path / "s.yaml", "recipe: gaitset\nvary: {optimizer.lr: {choices: [0.1]}}")
    with pytest.raises(InputError, match="is not a study"):
        tune(study, dataset.path, tiny("gaitset"), name="exp", storage=tmp_path)
    assert len(list(tmp_path.rglob("theirs.pt"))) == 2


def test_a_command_that_lost_its_lease_tells_mlflow_nothing(s3, dataset, tmp_path):
    plan, own = plan_for("gaitset", dataset), Tracker(tmp_path)
    *_, last = training_events(plan, CPU)
    last.model.save(tmp_path / "model")
    with RunFolder(locate(f"{s3}/lost run")).opened(plan) as folder:
        run = own.begin("run", plan.recipe, dataset)
        (locate(str(folder.path)) / locks.LOCK).write_text("another command's")
        (outbox := Outbox(run)).add(1, {"lr": 0.1})
        for attempt in (
            outbox.close,
            lambda: run.end("FAILED"),
            lambda: Registry(own).log(run, tmp_path / "model"),
            lambda: ((store := folder.checkpoints).put(last), store.wait()),
        ):
            with pytest.raises(LeaseLost):
                attempt()
    stored = own.client.get_run(run.id)
    assert (stored.info.status, stored.data.metrics) == ("RUNNING", {})
    assert (stored.outputs.model_outputs, folder.checkpoints.steps()) == ([], [])


@pytest.mark.ray
def test_a_run_cut_off_while_registering_has_its_model_and_registers_once(dataset, tmp_path):
    command = [sys.executable, "-c", DYING_TWICE, dataset.path, *tiny("gaitset")]
    storage, pipes = tmp_path / "gaitfuse-runs", dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as training:
        assert training.stdout.readline() == "died\n"
        assert evaluate("run", dataset.path, storage=storage).queries == 18
        assert register("run", "by-hand", storage=storage).model == "models:/by-hand/1"
        assert training.communicate("\n\n", timeout=300)[0] == "died\n"
    assert json.loads((storage / "runs/run" / RESULT).read_text())["model"] == "models:/reid/1"
    versions = tracker(tmp_path).search_model_versions()
    assert sorted(each.name for each in versions) == ["by-hand", "reid"]
    assert len({each.tags["weights_sha256"] for each in versions}) == 1


@pytest.mark.ray
def test_a_run_outlasts_an_overwrite_of_its_dataset(dataset, footage, prepare, tmp_path):
    data = shutil.copytree(dataset.path, tmp_path / "data")
    settings = tiny("gaitset", "train.steps=200", "train.checkpoint_every=10")
    arguments = ["train", "gaitset", "--data", "data", "--name", "run", "--register", "reid"]
    with subprocess.Popen([GAITFUSE, *arguments, *settings], cwd=tmp_path) as training:
        while not (tmp_path / "gaitfuse-runs/runs/run").exists():  # no worker has opened a shard
            assert training.poll() is None
            time.sleep(0.02)
        prepare(footage("new", "001"), data, overwrite=True)
        assert len(list(data.glob("shards/*"))) == 2
    assert (training.returncode, len(list(data.glob("shards/*")))) == (0, 1)
