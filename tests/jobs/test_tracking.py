import os
import socket
import sys
import threading

import pytest
from mlflow.exceptions import MlflowException

from cluster.errors import ClusterError
from data_prep.errors import InputError, RunFailed
from jobs import outbox, tracker_address, tracking
from jobs.events import Report
from jobs.recipe import load_recipe
from jobs.shipment import Shipment
from jobs.tracking import Run, Tracker
from jobs.train_monitor import Monitor


class Flaky:
    """A client that hangs until `is_back`, and then loses its answer to the first request."""

    tracking_uri = ""

    def __init__(self):
        self.is_back, self.requests = threading.Event(), []

    def get_metric_history(self, run_id, name):
        return []

    def log_batch(self, run_id, metrics):
        self.is_back.wait()
        self.requests.append(metrics)
        if len(self.requests) == 1:
            raise MlflowException("connection reset")


def heard(client, steps):
    monitor = Monitor(Run(client, "id"), lambda *_: None, batch_size=8)
    for step in steps:
        monitor.hear(Report(step, 1, {"total": 1.0}, rate=0.1, seconds=2 / step, waited=0.25))
    return monitor


def test_metrics_wait_out_an_outage_and_nothing_waits_for_them(capsys):
    client = Flaky()
    monitor = heard(client, [1, 2, 1, 2])
    assert (monitor.tracklets_per_second(), monitor.data_wait()) == (8, 0.25)
    client.is_back.set()
    monitor.outbox.close()
    lost, again = client.requests
    assert [metric.step for metric in again if metric.key == "loss/total"] == [1, 2]
    assert again == lost  # timestamps too, or MLflow would keep both
    assert "did not take the metrics" in capsys.readouterr().err


def test_a_run_does_not_finish_without_its_metrics(monkeypatch):
    monkeypatch.setattr(outbox, "PATIENCE_S", 0.1)
    with pytest.raises(RunFailed, match="kept with the checkpoints"):
        heard(Flaky(), [1]).outbox.close()


def test_a_deleted_run_is_not_waited_for(dataset, tmp_path):
    run = Tracker(tmp_path).begin("run", load_recipe("mie"), dataset)
    run.client.delete_run(run.id)
    box = outbox.Outbox(run)
    box.add(1, {"loss": 1.0})
    with pytest.raises(RunFailed, match=f"mlflow runs restore --run-id {run.id}"):
        box.close()


@pytest.mark.parametrize(
    ("uri", "message"),
    [("sqlite:///{}/text", "not a database"), ("mysql+pymysql://me:hunter2@/db", "pymysql")],
)
def test_a_database_that_cannot_be_opened_is_named(uri, message, tmp_path, monkeypatch):
    (tmp_path / "text").write_text("Some notes, long enough to be taken for a header. " * 9)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(tmp_path))
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(InputError, match=message) as raised:
        Tracker(tmp_path)
    assert "hunter2" not in str(raised.value)


def test_a_submitted_run_leaves_no_model_on_the_head_alone(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "shipment", lambda: Shipment(is_submitted=True))
    monkeypatch.setattr(tracking, "has_several_nodes", lambda: True)
    with pytest.raises(ClusterError, match="--artifacts-destination"):
        Tracker(tmp_path).begin("run", load_recipe("mie"), dataset)
    monkeypatch.setenv("GAITFUSE_SHARED", "1")
    assert Tracker(tmp_path).begin("run", load_recipe("mie"), dataset).tags()["dataset.path"]


@pytest.mark.parametrize(
    "credentials", ["me:hunter2", "me:hunter2%40x", "me:[hunter2]", "me:hunter2/x", "hunter2"]
)
def test_a_tracker_that_does_not_answer_is_named_without_its_password(
    credentials, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{credentials}@{address}")
        with pytest.raises(InputError, match=f"the tracker at http://{address}") as raised:
            Tracker(tmp_path)
    assert "hunter2" not in str(raised.value) + capfd.readouterr().err


@pytest.mark.parametrize(
    ("own", "submitted", "used", "password"),
    [
        ("https://me:p%40ss@a/x", None, "https://a/x", "p@ss"),
        ("https://me:pass@a", "https://a", "https://a", "pass"),
        ("https://me:pass@a", "https://b", "https://b", None),
        ("https://a", "http://localhost:5000", "https://a", None),
        ("", "http://localhost:5000", "http://localhost:5000", None),
    ],
)
def test_which_tracker_a_job_uses(own, submitted, used, password, monkeypatch):
    monkeypatch.setattr(os, "environ", {"MLFLOW_TRACKING_URI": own})
    monkeypatch.setattr(tracker_address, "shipment", lambda: Shipment(tracker=submitted))
    assert tracker_address.tracking_uri() == used
    assert os.environ.get("MLFLOW_TRACKING_PASSWORD") == password
