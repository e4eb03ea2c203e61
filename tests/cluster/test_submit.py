"""What `submit` settles before it contacts a cluster."""

import socket
from types import SimpleNamespace

import pytest

from data_prep.errors import InputError, RunFailed
from jobs import settings_files, stop
from jobs.pretrained import hub_files
from jobs.recipe import load_recipe
from jobs.remote_command import RemoteCommand
from jobs.shipment import Shipment
from jobs.submit import submit
from tests.support import gaitfuse
from tests.trees import write

DATA = ["--data", "s3://bucket/data"]


@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        (["demo"], {}, "one of these commands"),
        (["train", "mie"], {}, "Missing option '--data'"),
        (["train", "mie", *DATA, "--workers", "2-4"], {}, "a range such as 2:8"),
        (["train", "mie", "--data", "walkers"], {}, "'walkers' is a local path"),
        (["embed", "run", *DATA, "--out", "e.parquet"], {}, "'e.parquet' is a local path"),
        (["train", "mie", *DATA], {"GAITFUSE_STORAGE": "runs"}, "'runs' is a local path"),
        (["train", "mie", *DATA], {"MLFLOW_TRACKING_URI": "sqlite:///a.db"}, "`mlflow server`"),
        (["inspect", "s3://key:hunter2/x@bucket/data"], {}, "Word 2 of the command holds"),
        (["doctor"], {"GAITFUSE_STORAGE": "s3://key:hunter2@bucket"}, "STORAGE holds credentials"),
        (["doctor", "--storage=/hunter2hunter2"], {"HF_TOKEN": "hunter2hunter2"}, "Word 2"),
    ],
)
def test_what_no_cluster_could_run_or_keep(command, variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message) as raised:
        submit(command)
    assert "hunter2" not in str(raised.value)


def test_a_job_server_that_does_not_answer(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        for given, message in [(address, "port 8265"), (f"me:hunter2@{address}", "no credentials")]:
            result = gaitfuse("status", "--address", given, cwd=tmp_path, RAY_AUTH_TOKEN="0" * 64)
            assert (result.returncode, message in result.stderr) == (2, True)
            assert "hunter2" not in result.stderr


def test_a_job_that_outlasts_its_stop_is_a_failure(monkeypatch):
    told = []
    server = SimpleNamespace(stop=told.append, job=lambda _: SimpleNamespace(exit_code=None))
    monkeypatch.setattr(stop, "JobServer", lambda _: server)
    monkeypatch.setattr(stop, "PATIENCE_S", 0)
    with pytest.raises(RunFailed, match=r"stubborn was told to stop .* still runs"):
        stop.stop("stubborn")
    assert told == ["stubborn"]


def test_recipes_and_studies_are_read_as_they_were_shipped(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = [
        write(tmp_path / "base.yaml", "extends: mie-small\nseed: 7".encode("utf-16")),
        write(tmp_path / "a/mine.yaml", "extends: ~/base.yaml\nmodel.view_estimator: null"),
        write(
            tmp_path / "a/study.yaml",
            "recipe: mine.yaml\nvary: {model.backbone: {choices: [resnet34.a1_in1k]}}",
        ),
    ]
    command = RemoteCommand.parse(["tune", "~/a/study.yaml", *DATA])
    with settings_files.recording() as shipped:
        needed = hub_files(command.name, command.options)
    assert [name for name, _ in needed] == ["timm/resnet18.a1_in1k", "timm/resnet34.a1_in1k"]
    for path in files:
        path.unlink()
    monkeypatch.setenv("HOME", "/elsewhere")
    monkeypatch.setattr(settings_files, "shipment", lambda: Shipment(files=shipped))
    assert hub_files(command.name, command.options) == needed
    assert load_recipe(tmp_path / "a/mine.yaml").seed == 7


def test_a_recipe_that_only_its_parent_completes_is_shipped(tmp_path):
    recipe = write(tmp_path / "short.yaml", "train: {steps: 5}")
    command = RemoteCommand.parse(["train", str(recipe), *DATA, "--init", "models:/reid/1"])
    with settings_files.recording() as shipped:
        assert hub_files(command.name, command.options) == []
    assert [path for path, _ in shipped.values()] == [str(recipe)]
