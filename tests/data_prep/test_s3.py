import pickle
import shutil
import subprocess
import sys
import time

import pytest
import torch

from data_prep import cache, locks, planning, shards
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.storage import files_under, locate
from jobs.checkpoint_store import CheckpointStore
from jobs.embed import embed
from jobs.evaluate import evaluate
from jobs.score import score
from jobs.search import search
from jobs.train_loop import training_events
from reid_models.prefetch import by_processes
from tests.data_prep.test_resume_and_append import all_frames, interrupted
from tests.data_prep.test_video import boxes, scenes
from tests.reid_models.cases import CPU, plan_for
from tests.servers import SECRET
from tests.support import gaitfuse, gaitfuse_json, shard_file
from tests.trees import casia_b_archives, write, write_video


def upload(folder, address):
    target = locate(address)
    files = [path for path in folder.rglob("*") if path.is_file()]
    target.fs.pipe({f"{target.path}/{p.relative_to(folder)}": p.read_bytes() for p in files})
    return address


@pytest.fixture(scope="module")
def remote_source(s3, source):
    return upload(source, f"{s3}/my footage é")


@pytest.mark.ray
def test_from_s3_to_s3_and_into_training_batches(s3, remote_source, dataset, tmp_path):
    summary = gaitfuse_json("prepare", remote_source, f"{s3}/data/", cwd=tmp_path)
    assert (summary["dataset"], summary["fingerprint"]) == (f"{s3}/data", dataset.fingerprint)
    assert gaitfuse_json("inspect", f"{s3}/data", cwd=tmp_path)["tracklets"] == 78
    remote, local = (plan_for("mie", each).batches() for each in (Dataset(f"{s3}/data"), dataset))
    remote.read(0)  # so that the loaders are forked from a process with a client
    for step, batch in enumerate(by_processes(remote.read, range(2))):
        torch.testing.assert_close(batch.tensors(), local.read(step).tensors())


def test_resuming_overwriting_and_appending(s3, remote_source, tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(planning, "FEWEST_FRAMES_PER_SHARD", 300)
    target = f"{s3}/resumed"
    with interrupted(monkeypatch, shards, "_load", lambda each, *_: each.labels.person == "009"):
        prepare(remote_source, target)
    with pytest.raises(InputError, match="is unfinished"):
        Dataset(target)
    assert (prepare(remote_source, target).tracklets, prepare.written) == (78, [1, 2])
    with pytest.raises(InputError, match="is a dataset already"):
        prepare(remote_source, target)
    with pytest.raises(InputError, match="is not a dataset"):
        prepare(remote_source, remote_source)
    assert prepare(f"{remote_source}/frames", target, overwrite=True).tracklets == 78
    assert len(locate(target).fs.find(target)) == 5
    write(tmp_path / "new/099/view000/walk/1.jpg", all_frames(target)[0]["frames"][0])
    assert prepare(tmp_path / "new", target, append=True).tracklets == 79


def test_videos_archives_and_broken_files_read_as_they_do_locally(s3, source, tmp_path, prepare):
    write_video(tmp_path / "film/hall.mp4", scenes(), "mpeg4")
    write(tmp_path / "film/hall.txt", boxes({1: range(1, 31)}))
    casia_b_archives(tmp_path / "casia", [1, 75], views=("090",))
    shutil.copytree(source / "frames/001", tmp_path / "broken/001")
    for name in ("001/view000/walk1/0001.jpg", "001/view000/walk1/Thumbs.db", "__MACOSX/a/b/1.jpg"):
        write(tmp_path / "broken" / name)
    for name in ("film", "casia", "broken"):
        local = prepare(tmp_path / name, tmp_path / f"{name}-local")
        remote = prepare(upload(tmp_path / name, f"{s3}/{name}"), tmp_path / f"{name}-remote")
        assert (remote.fingerprint, remote.skipped) == (local.fingerprint, local.skipped)


@pytest.mark.parametrize(
    ("address", "changes", "message"),
    [
        ("s3://absent/data", {}, "Cannot use s3://absent/data"),
        ("s3://bucket/absent", {}, "does not exist"),
        ("s3://bucket/data", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "AWS_SECRET_ACCESS_KEY"),
        (f"s3://test:{SECRET}@bucket/data", {}, "not in the address"),
    ],
)
def test_what_cannot_be_reached_is_named(s3, address, changes, message, tmp_path):
    result = gaitfuse("inspect", address, cwd=tmp_path, **changes)
    assert (result.returncode, message in result.stderr, SECRET in result.stderr) == (
        2,
        True,
        False,
    )


def test_shards_are_read_from_the_nodes_copy_and_a_truncated_one_is_named(
    s3, dataset, tmp_path, monkeypatch
):
    monkeypatch.setenv("GAITFUSE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LEFT_FREE", 0)
    remote, wanted = Dataset(upload(dataset.path, f"{s3}/cached")), {"frames": [0, 3]}
    expected, shard = dataset.footage(5).take(wanted), shard_file(remote.path)
    with remote.caching([5]):
        deadline = time.monotonic() + 30
        while not (copies := list(tmp_path.glob("shards/*.parquet"))):
            assert time.monotonic() < deadline
    whole = copies[0].read_bytes()
    shard.write_bytes(whole[: len(whole) // 2])
    assert remote.footage(5).take(wanted) == expected
    with pytest.raises(InputError, match=f"cached/shards/{shard.name} is missing or damaged"):
        Dataset(remote.path).check_shards()

    shard.write_bytes(whole)
    copies[0].write_bytes(bytes(len(whole)))
    assert (remote.footage(5).take(wanted), copies[0].exists()) == (expected, False)


def test_loaders_that_are_forked_while_shards_are_cached(s3, dataset, tmp_path):
    """As a GPU worker's are, in a process that has yet to speak to S3."""
    plan = plan_for("gaitset", Dataset(upload(dataset.path, f"{s3}/forked")))
    script = (
        "import pickle, sys, torch; from jobs import train_loop; from reid_models import prefetch;"
        "prefetch.by_thread = prefetch.by_processes; plan = pickle.load(sys.stdin.buffer);"
        "print(len([*train_loop.training_events(plan, torch.device('cpu'))]))"
    )
    events = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(plan), timeout=120
    )
    assert int(events) == 6  # three reports and three checkpoints


def test_a_lease_keeps_others_out_until_its_holder_has_died(s3, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_S", 0.5)
    monkeypatch.setattr(locks, "DEAD_AFTER_S", 4)
    folder = locate(f"{s3}/leased")
    with locks.locked(folder, ""), pytest.raises(InputError, match="taken"):
        locks.locked(folder, "taken").__enter__()
    (folder / locks.LOCK).write_text("of a command that was killed")
    with locks.locked(folder, "taken"):
        assert "killed" not in (folder / locks.LOCK).read_text()
    assert files_under(folder) == []


def test_a_model_on_s3_and_a_table_there(s3, dataset, source, tmp_path):
    *_, last = training_events(plan_for("gaitset", dataset), CPU)
    store = CheckpointStore(locate(f"{s3}/checkpoints"))
    store.put(last)
    store.wait()
    model, table, where = str(store.place(3)), f"{s3}/e.parquet", {"storage": f"{s3}/storage"}
    embed(model, dataset.path, table, **where)
    assert score(table).mAP == pytest.approx(evaluate(model, dataset.path, **where).mAP)
    shutil.copytree(source / "masks/011/view000/walk1", tmp_path / "masks")
    found = search(model, table, tmp_path, **where)
    assert found.matches[0].tracklet.endswith("011/view000/walk1")
    assert [name.partition("/")[0] for name in files_under(locate(where["storage"]))] == [
        "reports",
        "searches",
    ]
    with pytest.raises(InputError, match="exists"):
        embed(model, dataset.path, table, **where)
    with pytest.raises(InputError, match="Start `mlflow server`"):
        evaluate("models:/reid/1", dataset.path, **where)
