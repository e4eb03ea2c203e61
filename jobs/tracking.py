"""MLflow, through one client, so that no global state of the caller's is touched."""

import json
import logging
import os
import shlex
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import quote

import mlflow
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock
from mlflow.entities import Experiment, Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from cluster.errors import ClusterError
from cluster.session import environment
from data_prep.errors import InputError
from data_prep.locks import check_leases
from data_prep.permissions import file_mode, make_folder, restrict
from data_prep.storage import Location, write_whole
from jobs.code_version import code_version
from jobs.console import note
from jobs.moved_storage import ARTIFACTS, follow_move, local_place
from jobs.preflight import has_several_nodes, refuse_local_disk
from jobs.shipment import shipment
from jobs.tracker_address import (
    is_local,
    is_server,
    public,
    sqlite_file,
    tracking_uri,
    without_secrets,
)

if TYPE_CHECKING:
    from data_prep.dataset import Tracklets
    from jobs.recipe import Recipe

FEW_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}  # by default a wrong address takes minutes
# MLflow lets the errors of its artifact stores through.
REFUSALS = (
    MlflowException,
    Boto3Error,
    BotoCoreError,
    ClientError,
    RequestException,
    SQLAlchemyError,
    sqlite3.Error,
)


class Tracker:
    def __init__(self, storage: Location, create: bool = True) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        logging.getLogger("urllib3").setLevel(logging.ERROR)  # it logs every retry
        self.storage, self.given = storage, tracking_uri()
        self.uri = self.given or _own_database(storage, create)
        self.artifacts: str | None = None  # as the tracker likes
        if not self.given or not (isinstance(storage, Path) or is_server(self.uri)):
            self.artifacts = (storage / ARTIFACTS).as_uri()
        self.lock: AbstractContextManager[object] = nullcontext()
        if is_local(self.uri) and isinstance(storage, Path):
            make_folder(storage)
            # Two processes that create the same SQLite database at once leave it broken.
            self.lock = FileLock(storage / ".mlflow.lock", mode=file_mode(storage))
        database = sqlite_file(self.uri)
        with self.lock, self.explaining(), environment(FEW_RETRIES):
            if database and not database.exists():
                write_whole(database, "")  # or SQLite would make it readable to all
            self.client = mlflow.MlflowClient(self.uri, self.uri)
            self.client.search_registered_models(max_results=1)
            if database:
                follow_move(database, is_own=not self.given)

    def ui(self) -> str:
        if self.given:
            return public(self.given)
        program = Path(sys.executable).with_name("mlflow")
        words = [str(program), "ui", "--backend-store-uri", self.uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(words)}"

    def begin(
        self,
        name: str,
        recipe: Recipe,
        dataset: Tracklets,
        tags: Mapping[str, str] = {},
        parent: Run | None = None,
    ) -> Run:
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
                with private_artifacts(self.client, info.artifact_uri):
                    self.client.log_text(run.id, recipe.as_yaml(), "recipe.yaml")
                on_failure.pop_all()
        return run

    def reopen(self, run_id: str) -> tuple[Run, list[Run]]:
        """An earlier run, running again, and the children that a killed command left open."""
        check_leases()
        with self.explaining(f"Cannot go on with the run {run_id}"):
            experiment = self.client.get_run(run_id).info.experiment_id
            are_open = f"tags.mlflow.parentRunId = '{run_id}' and attributes.status = 'RUNNING'"
            children = self.client.search_runs([experiment], are_open)
            self.client.update_run(run_id, "RUNNING")
        return Run(self.client, run_id), [Run(self.client, each.info.run_id) for each in children]

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "gaitfuse")
        if not self.client.get_experiment_by_name(name):
            with self.lock, unless_taken():
                self.client.create_experiment(name, self.artifacts)
        experiment = cast(Experiment, self.client.get_experiment_by_name(name))
        if shipment().is_submitted and has_several_nodes():
            _refuse_local_artifacts(experiment)
        return experiment.experiment_id

    def explaining(self, what: str = "Cannot use the tracker") -> AbstractContextManager[None]:
        return _explaining(what, self.uri)


@contextmanager
def _explaining(what: str, uri: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{what} at {public(uri)} without {error.name}. Install it.") from None
    except REFUSALS as error:
        raise InputError(
            f"{what} at {public(uri)}: {without_secrets(str(error), uri)}\nCheck the name, "
            "--storage, and MLFLOW_TRACKING_URI with its credentials."
        ) from None


def _refuse_local_artifacts(experiment: Experiment) -> None:
    """An experiment keeps the place that it was made with, whoever serves its database later."""
    try:
        if place := local_place(experiment.artifact_location):
            refuse_local_disk("/" / place)
    except ClusterError as error:
        raise ClusterError(
            f"The MLflow experiment '{experiment.name}' keeps its models in {place}, where "
            "only the head node would have them. Start `mlflow server` with "
            "--artifacts-destination, and set MLFLOW_EXPERIMENT_NAME to a new name."
        ) from error


def _own_database(storage: Location, create: bool) -> str:
    if not isinstance(storage, Path):
        raise InputError(
            f"MLflow's own database cannot lie in {storage}. Start `mlflow server`, and set "
            "MLFLOW_TRACKING_URI to its address."
        )
    if not (create or (storage / "mlflow.db").exists()):
        raise InputError(
            f"{storage} holds no runs or models. Name the folder that `train` used with "
            "--storage, or set MLFLOW_TRACKING_URI."
        )
    return f"sqlite:///{quote(str(storage / 'mlflow.db'))}"


@contextmanager
def private_artifacts(client: mlflow.MlflowClient, uri: str) -> Iterator[None]:
    """What MLflow writes in the block gets our permissions, unless a server must read it."""
    folder = None if is_server(client.tracking_uri) else local_place(uri)
    if folder:
        make_folder(folder)
    try:
        yield
    finally:
        if folder:
            restrict(folder)


@contextmanager
def unless_taken() -> Iterator[None]:
    """Another command may create the same thing first."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def metrics_at(step: int, values: Mapping[str, float]) -> list[Metric]:
    now = int(1000 * time.time())
    return [Metric(name, value, now, step) for name, value in values.items()]


class Run:
    def __init__(self, client: mlflow.MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id

    def log_metrics(self, step: int, values: Mapping[str, float]) -> None:
        with self._storing("the scores"):
            self.client.log_batch(self.id, metrics_at(step, values))

    def log_text(self, text: str, path: str) -> None:
        with self._storing(path), self._private():
            self.client.log_text(self.id, text, path)

    def log_file(self, name: str, contents: bytes) -> None:
        with self._storing(name), self._private(), tempfile.TemporaryDirectory() as scratch:
            Path(scratch, name).write_bytes(contents)
            self.client.log_artifact(self.id, str(Path(scratch, name)))

    @contextmanager
    def _storing(self, what: str) -> Iterator[None]:
        """Failing to record a result is no reason to lose it."""
        check_leases()
        try:
            yield
        except (*REFUSALS, OSError) as error:
            note(f"MLflow did not take {what} ({type(error).__name__}).")

    def _private(self) -> AbstractContextManager[None]:
        return private_artifacts(self.client, self.client.get_run(self.id).info.artifact_uri)

    def last_step(self, metric: str) -> int:
        with self._asking():
            return max((m.step for m in self.client.get_metric_history(self.id, metric)), default=0)

    def tags(self) -> dict[str, str]:
        with self._asking():
            return dict(self.client.get_run(self.id).data.tags)

    def metrics(self) -> dict[str, float]:
        with self._asking():
            return dict(self.client.get_run(self.id).data.metrics)

    def _asking(self) -> AbstractContextManager[None]:
        return _explaining(f"Cannot read the run {self.id}", self.client.tracking_uri)

    def end(self, status: str, tags: Mapping[str, str] = {}) -> None:
        with self._storing("the run's end"):
            if tags:
                self.client.log_batch(self.id, tags=[RunTag(*pair) for pair in tags.items()])
            self.client.set_terminated(self.id, status)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """The run ends in the state that the block does."""
        was_stopped = kind in (KeyboardInterrupt, SystemExit)
        self.end("KILLED" if was_stopped else "FAILED" if kind else "FINISHED")
