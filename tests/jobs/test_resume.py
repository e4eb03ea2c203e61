"""A run that is cut short ends as one that was not."""

import json
import shutil
import subprocess
import time

import pytest
import torch

from data_prep.errors import InputError
from jobs.checkpoint import OPTIMIZER, PROGRESS, Checkpoint, Restart
from jobs.checkpoint_store import CheckpointStore
from jobs.errors import StorageFailed
from jobs.run_folder import RESULT, RunFolder
from jobs.train_loop import training_events
from tests.jobs.test_on_ray import only_run, tracker, training
from tests.reid_models.cases import CPU, plan_for
from tests.servers import kill_with_children
from tests.support import GAITFUSE, TINY, gaitfuse, gaitfuse_json, kill_a_worker
from tests.trees import write

STEPS = 60


def checkpoints(plan, restart=None):
    return (e for e in training_events(plan, CPU, restart) if isinstance(e, Checkpoint))


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("name", TINY)
def test_going_on_from_a_checkpoint_gives_the_same_weights(name, precision, dataset, tmp_path):
    settings = ["train.steps=4", "train.checkpoint_every=2", "optimizer.schedule=cosine"]
    plan = plan_for(
        name, dataset, *settings, f"train.precision={precision}", "train.validation=held-out"
    )
    events = checkpoints(plan)
    next(events).save(tmp_path)
    (unbroken,), (resumed,) = events, checkpoints(plan, Restart.read(tmp_path))
    weights = [each.model.network.state_dict() for each in (resumed, unbroken)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert resumed.progress.best == unbroken.progress.best
    write(tmp_path / OPTIMIZER, "cut short")
    with pytest.raises(InputError, match="is damaged"):
        Restart.read(tmp_path)


def test_checkpoints_by_the_clock_change_nothing(dataset):
    settings = ["train.steps=4", "train.checkpoint_every=4", "train.validation=held-out"]
    (alone,) = checkpoints(plan_for("fusion", dataset, *settings))
    *extra, last = checkpoints(
        plan_for("fusion", dataset, *settings, "train.checkpoint_minutes=1e-9")
    )
    assert [(each.progress.latest.step, each.progress.best) for each in extra] == [
        (n, None) for n in (1, 2, 3)
    ]
    torch.testing.assert_close(
        *(each.model.network.state_dict() for each in (last, alone)), rtol=0, atol=0
    )


def test_a_name_resumes_only_the_same_unfinished_run(dataset, dataset_with, tmp_path):
    folder, plan = RunFolder(tmp_path / "run"), plan_for("gaitset", dataset)
    with (
        folder.opened(plan),
        pytest.raises(InputError, match="another command"),
        folder.opened(plan),
    ):
        pass
    folder.check(plan)
    other = dataset_with(lambda row: row.update(view=""))
    for changed, message in [
        (plan_for("gaitset", dataset, "seed=1"), "begun with seed=0"),
        (plan_for("gaitset", other), "other data"),
    ]:
        with pytest.raises(InputError, match=message):
            folder.check(changed)
    folder.check(plan_for("gaitset", dataset, "train.checkpoint_minutes=1"))
    folder.write(RESULT, "{}")
    with pytest.raises(InputError, match="Choose another --name"):
        folder.check(plan)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(dataset, tmp_path):
    plan = plan_for("gaitset", dataset, "train.steps=4", "train.checkpoint_every=1")
    store, notes = CheckpointStore(tmp_path), []
    for checkpoint in checkpoints(plan):
        store.put(checkpoint)
    store.wait()
    assert store.steps() == [4, 3]
    write(store.place(5) / OPTIMIZER, "without the file that comes last")
    write(store.place(4) / OPTIMIZER, "cut short")
    history = store.newest(notes.append).progress.history()
    assert [event.step for event in history] == [1, 2, 3, 3]  # every report, for the tracker
    assert ["step-000004" in each for each in notes] == [True]
    write(store.place(3) / PROGRESS, '{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade gaitfuse"):
        store.newest(notes.append)


def test_a_damaged_best_checkpoint_costs_no_later_one(dataset, tmp_path):
    plan = plan_for("gaitset", dataset, "train.steps=2", "train.checkpoint_every=1")
    store, best = CheckpointStore(tmp_path), None
    for checkpoint in checkpoints(plan):
        checkpoint.progress.best = best = best or checkpoint.progress.latest
        store.put(checkpoint)
    store.wait()
    (store.place(1) / OPTIMIZER).unlink()
    assert store.newest(print).progress.latest.step == 2
    write(store.place(1) / "weights.safetensors", "cut short")
    with pytest.raises(StorageFailed, match="step-000001, the best checkpoint so far, is damaged"):
        store.newest(print)


@pytest.mark.ray
def test_a_full_disk_is_named(dataset, tmp_path):
    small = "mkdir -p gaitfuse-runs/runs && mount -t tmpfs -o size=200k none gaitfuse-runs/runs"
    own_mounts = ["--map-root-user", "--mount", "sh", "-c", f'{small} && exec "$@"', "sh"]
    if gaitfuse(*own_mounts, "true", cwd=tmp_path, program="unshare").returncode:
        pytest.skip("needs a mount namespace")
    command = [GAITFUSE, *arguments(dataset), "--workers", 1]
    result = gaitfuse(*own_mounts, *command, cwd=tmp_path, program="unshare")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert "checkpoints/step-000010 is full" in result.stderr
    assert "resume with --name run" in result.stderr


def arguments(dataset):
    return [
        *training(dataset, f"train.steps={STEPS}", "train.checkpoint_every=10"),
        "--name",
        "run",
    ]


def wait_for_step(command, folder, step):
    while not (folder / f"gaitfuse-runs/runs/run/checkpoints/step-{step:06d}").exists():
        assert command.poll() is None
        time.sleep(0.02)


@pytest.mark.ray
def test_killing_a_worker_and_then_the_command_changes_no_weight(dataset, tmp_path):
    folder, elsewhere = tmp_path / "broken", tmp_path / "unbroken"
    for each in (folder, elsewhere):
        each.mkdir()
    command = subprocess.Popen([GAITFUSE, *map(str, arguments(dataset))], cwd=folder)
    wait_for_step(command, folder, 20)
    kill_a_worker(command)
    wait_for_step(command, folder, 40)
    kill_with_children(command)
    write(folder / "gaitfuse-runs/runs/run/checkpoints/step-000050/weights.safetensors", "half")
    shutil.copytree(folder / "gaitfuse-runs/runs/run", tmp_path / "copy")

    result = gaitfuse(*arguments(dataset), "--json", cwd=folder)
    assert result.returncode == 0, result.stderr
    resumed, unbroken = json.loads(result.stdout), gaitfuse_json(*arguments(dataset), cwd=elsewhere)
    assert [resumed[key] for key in ("weights_sha256", "best_step", "losses")] == [
        unbroken[key] for key in ("weights_sha256", "best_step", "losses")
    ]
    assert only_run(folder).info.status == "FINISHED"
    for metric, every in [("loss/total", 1), ("validation/mAP", 10)]:
        history = tracker(folder).get_metric_history(resumed["run_id"], metric)
        assert sorted(each.step for each in history) == [*range(every, STEPS + 1, every)]
    assert not list(folder.rglob(OPTIMIZER))

    shutil.rmtree(folder / "gaitfuse-runs/runs/run")
    shutil.copytree(tmp_path / "copy", folder / "gaitfuse-runs/runs/run")
    alone = gaitfuse_json(*arguments(dataset), "--workers", 1, cwd=folder)
    assert alone["losses"]["total"] == pytest.approx(unbroken["losses"]["total"], rel=0.1)
