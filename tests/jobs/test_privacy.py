"""What is stored is its owner's alone, unless it lies in a folder that is shared on purpose."""

import os
import stat
import struct
import subprocess
import sys

import pytest

from data_prep.storage import write_whole
from jobs.checkpoint_store import CheckpointStore
from jobs.embed import embed
from jobs.evaluate import evaluate
from jobs.export import export
from jobs.inspect import inspect
from jobs.run_folder import RunFolder
from tests.jobs.test_resume import checkpoints
from tests.reid_models.cases import plan_for
from tests.support import ROOT, trained_without_ray

OWNER, GROUP, NAMED_GROUP, MASK, OTHERS, NO_ID = 1, 4, 8, 16, 32, 2**32 - 1


def modes(folder):
    return {oct(stat.S_IMODE(path.stat().st_mode)) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("folder_mode", "umask", "expected"),
    [
        (0o777, 0o000, {"0o600", "0o700"}),
        (0o2775, 0o022, {"0o660", "0o2770"}),
        (0o2750, 0o077, {"0o640", "0o2750"}),
    ],
    ids=["private", "a team's", "for a team to read"],
)
def test_everything_stored_has_its_folders_audience(
    folder_mode, umask, expected, source, tmp_path, prepare, request
):
    usual = os.umask(umask)
    request.addfinalizer(lambda: os.umask(usual))
    tmp_path.chmod(folder_mode)
    data, storage = tmp_path / "datasets/walkers", tmp_path / "runs"
    prepare(source, data)
    model = trained_without_ray("gaitset", data, storage, register="walkers")
    inspect(data, storage=storage)
    evaluate(model, data, storage=storage)
    embed(model, data, tmp_path / "out/table.parquet", storage=storage)
    export(model, tmp_path / "out/model", storage=storage)
    plan = plan_for("gaitset", request.getfixturevalue("dataset"))
    with RunFolder(storage / "runs/mine").opened(plan) as run:
        (store := CheckpointStore(run.checkpoints.folder)).put(next(checkpoints(plan)))
        store.wait()
        run.keep_model(1)
        assert len(list(tmp_path.rglob("*.safetensors"))) == 5
        assert modes(tmp_path) == expected


def test_a_default_acl_shares_a_folder(tmp_path):
    entries = [(OWNER, 7, NO_ID), (GROUP, 0, NO_ID), (NAMED_GROUP, 7, 4321), (MASK, 7, NO_ID)]
    acl = struct.pack("<I", 2) + b"".join(
        struct.pack("<HHI", *e) for e in [*entries, (OTHERS, 5, NO_ID)]
    )
    try:
        for kind in ("access", "default"):
            os.setxattr(tmp_path, f"system.posix_acl_{kind}", acl)
    except AttributeError, OSError:
        pytest.skip("needs a file system with ACLs")
    write_whole(tmp_path / "reports/report.html", "")
    assert modes(tmp_path) == {"0o660", "0o770"}
    inherited = os.getxattr(tmp_path / "reports/report.html", "system.posix_acl_access")
    assert struct.pack("<HHI", NAMED_GROUP, 7, 4321) in inherited


def test_another_user_is_told_why_a_dataset_does_not_open(dataset):
    if os.geteuid():
        pytest.skip("needs root, to become another user")
    script = (
        "import os, sys; from data_prep.dataset import Dataset; os.setuid(65534); "
        "Dataset(sys.argv[1])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, dataset.path], cwd=ROOT, capture_output=True
    )
    assert b"You have no access to" in result.stderr
