"""MLflow, through one client, so that no global state of the caller's is touched."""

import hashlib
import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from cluster.session import environment
from data_prep.errors import InputError
from jobs.console import note

if TYPE_CHECKING:
    from data_prep.dataset import Tracklets
    from jobs.recipe import Recipe

PACKAGES = ("cluster", "data_prep", "jobs", "reid_models")
FEW_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}  # by default a wrong address takes minutes


class Tracker:
    def __init__(self, storage: Path, create: bool = True) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        given, database = os.environ.get("MLFLOW_TRACKING_URI"), storage / "mlflow.db"
        self.uri = given or f"sqlite:///{quote(str(database))}"
        self.artifacts = None if given else (storage / "artifacts").as_uri()
        if not (given or create or database.exists()):
            raise InputError(
                f"{storage} holds no runs or models. Name the folder that `train` used with "
                "--storage, or set MLFLOW_TRACKING_URI."
            )
        storage.mkdir(parents=True, exist_ok=True)
        # Two processes that create the same SQLite database at once leave it broken.
        self.lock = FileLock(storage / ".mlflow.lock")
        with self.lock, self.explaining(), environment(FEW_RETRIES):
            self.client = mlflow.MlflowClient(self.uri, self.uri)
            self.client.search_registered_models(max_results=1)

    def ui(self) -> str:
        if self.artifacts is None:
            return self._public_uri()
        program = Path(sys.executable).with_name("mlflow")
        words = [str(program), "ui", "--backend-store-uri", self.uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(words)}"

    def begin(
        self,
        name: str,
        recipe: "Recipe",
        dataset: "Tracklets",
        tags: Mapping[str, str] = {},
        parent: "Run | None" = None,
    ) -> "Run":
        """A new run. Use it as a context, or end it."""
        tags = {
            **code_version(),
            "dataset.path": dataset.name,
            "dataset.locations": json.dumps(dataset.locations()),
            "dataset.fingerprint": dataset.fingerprint,
            **tags,
            **({"mlflow.parentRunId": parent.id} if parent else {}),
        }
        params = [Param(key, str(value)) for key, value in recipe.flattened().items()]
        with self.explaining():
            info = self.client.create_run(self._experiment(), tags=tags, run_name=name).info
            run = Run(self.client, info.run_id)
            with ExitStack() as on_failure:
                on_failure.enter_context(run)
                self.client.log_batch(run.id, params=params)
                self.client.log_text(run.id, recipe.as_yaml(), "recipe.yaml")
                on_failure.pop_all()
        return run

    def reopen(self, run_id: str) -> tuple["Run", list["Run"]]:
        """An earlier run, running again, and the children that a killed command left open."""
        with self.explaining(f"Cannot go on with the run {run_id}"):
            experiment = self.client.get_run(run_id).info.experiment_id
            are_open = f"tags.mlflow.parentRunId = '{run_id}' and attributes.status = 'RUNNING'"
            children = self.client.search_runs([experiment], are_open)
            self.client.update_run(run_id, "RUNNING")
        return Run(self.client, run_id), [Run(self.client, each.info.run_id) for each in children]

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "gaitfuse")
        with self.lock:
            if found := self.client.get_experiment_by_name(name):
                return found.experiment_id
            return self.client.create_experiment(name, self.artifacts)

    def _public_uri(self) -> str:
        parts = urlsplit(self.uri)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @contextmanager
    def explaining(self, what: str = "Cannot use the tracker") -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            secret = urlsplit(self.uri).password
            reason = error.message.replace(secret, "***") if secret else error.message
            raise InputError(
                f"{what} at {self._public_uri()}: {reason}\nCheck the name, --storage and "
                "MLFLOW_TRACKING_URI."
            ) from None


class Run:
    def __init__(self, client: mlflow.MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id

    def log_metrics(self, by_step: Sequence[tuple[int, Mapping[str, float]]]) -> bool:
        """Whether MLflow took them. Failing to record a result is no reason to lose it."""
        now = int(1000 * time.time())
        metrics = [Metric(k, v, now, step) for step, values in by_step for k, v in values.items()]
        try:
            self.client.log_batch(self.id, metrics)
        except MlflowException as error:
            note(f"MLflow did not take the metrics ({error.error_code}).")
            return False
        return True

    def log_text(self, text: str, path: str) -> None:
        with self._storing(path):
            self.client.log_text(self.id, text, path)

    def log_file(self, path: Path) -> None:
        with self._storing(path.name):
            self.client.log_artifact(self.id, str(path))

    @contextmanager
    def _storing(self, path: str) -> Iterator[None]:
        try:
            yield
        except (MlflowException, OSError) as error:
            note(f"MLflow did not take {path} ({type(error).__name__}).")

    def last_step(self, metric: str) -> int:
        return max((m.step for m in self.client.get_metric_history(self.id, metric)), default=0)

    def tags(self) -> dict[str, str]:
        return dict(self.client.get_run(self.id).data.tags)

    def metrics(self) -> dict[str, float]:
        return dict(self.client.get_run(self.id).data.metrics)

    def end(self, status: str, tags: Mapping[str, str] = {}) -> None:
        if tags:
            self.client.log_batch(self.id, tags=[RunTag(key, text) for key, text in tags.items()])
        self.client.set_terminated(self.id, status)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """The run ends in the state that the block does."""
        was_stopped = kind in (KeyboardInterrupt, SystemExit)
        self.end("KILLED" if was_stopped else "FAILED" if kind else "FINISHED")


@cache
def code_version() -> dict[str, str]:
    """The release, a hash of the source as it ran, and the commit if that is a checkout."""
    root = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted(path for package in PACKAGES for path in (root / package).rglob("*.py")):
        digest.update(path.read_bytes())
    tags = {"gaitfuse.version": version("gaitfuse"), "gaitfuse.source_sha256": digest.hexdigest()}
    if (root / ".git").exists() and shutil.which("git"):
        head = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True
        )
        if head.returncode == 0:
            tags["mlflow.source.git.commit"] = head.stdout.strip()
    return tags
