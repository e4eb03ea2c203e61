import socket

import pytest
from mlflow.exceptions import MlflowException

from data_prep.errors import InputError
from jobs.checkpoint import Report
from jobs.console import progress
from jobs.tracking import Run, Tracker
from jobs.train_monitor import Monitor


class FailsOnce:
    received = None

    def log_batch(self, run_id, metrics):
        if self.received is None:
            self.received = []
            raise MlflowException("database is locked")
        self.received += metrics


def test_metrics_that_mlflow_refused_are_sent_again(capsys):
    client = FailsOnce()
    with progress("Training", 2) as bar:
        monitor = Monitor(Run(client, "id"), bar.advance, batch_size=8)
        for step in (1, 2):
            monitor.hear(Report(step, 1, {"total": 1.0}, rate=0.1, seconds=2 / step, waited=0.25))
            monitor.flush()
    assert [metric.step for metric in client.received if metric.key == "loss/total"] == [1, 2]
    assert "did not take the metrics" in capsys.readouterr().err
    assert (monitor.tracklets_per_second(), monitor.data_wait()) == (8, 0.25)


def test_a_tracker_that_does_not_answer_is_named_without_its_password(tmp_path, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@{address}")
        with pytest.raises(
            InputError, match=f"Cannot use the tracker at http://{address}"
        ) as raised:
            Tracker(tmp_path)
    assert "hunter2" not in str(raised.value)
