"""MLflow, through one client, so that no global state of the caller's is touched."""

import hashlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import mlflow
from filelock import FileLock
from mlflow.entities import LoggedModelOutput, Metric, Param
from mlflow.exceptions import MlflowException

from cluster.session import environment
from data_prep.errors import InputError, suggest
from jobs.console import note
from jobs.packaging import WEIGHTS_FOLDER, package_model

if TYPE_CHECKING:
    from data_prep.dataset import Tracklets
    from jobs.recipe import Recipe

PACKAGES = ("cluster", "data_prep", "jobs", "reid_models")
FEW_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}  # by default a wrong address takes minutes
MISSING, TAKEN = "RESOURCE_DOES_NOT_EXIST", "RESOURCE_ALREADY_EXISTS"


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
        with self.lock, self._explaining(), environment(FEW_RETRIES):
            self.client = mlflow.MlflowClient(self.uri, self.uri)
            self.client.search_registered_models(max_results=1)

    def ui(self) -> str:
        if self.artifacts is None:
            return self._public_uri()
        program = Path(sys.executable).with_name("mlflow")
        words = [str(program), "ui", "--backend-store-uri", self.uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(words)}"

    @contextmanager
    def run(
        self,
        name: str,
        recipe: "Recipe",
        dataset: "Tracklets",
        tags: Mapping[str, str] = {},
        parent: "Run | None" = None,
    ) -> Iterator["Run"]:
        """A new run, which ends in the state that the block does."""
        tags = {
            **code_version(),
            "dataset.path": dataset.name,
            "dataset.fingerprint": dataset.fingerprint,
            **tags,
            **({"mlflow.parentRunId": parent.id} if parent else {}),
        }
        with self._explaining():
            info = self.client.create_run(self._experiment(), tags=tags, run_name=name).info
        status = "FAILED"
        try:
            params = [Param(key, str(value)) for key, value in recipe.flattened().items()]
            self.client.log_batch(info.run_id, params=params)
            self.client.log_text(info.run_id, recipe.as_yaml(), "recipe.yaml")
            yield Run(self.client, info.run_id)
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit):
            status = "KILLED"
            raise
        finally:
            self.client.set_terminated(info.run_id, status)

    @contextmanager
    def fetched(self, model: str) -> Iterator[tuple[Path, "Run"]]:
        """The weights folder and the run of `models:/...` or `runs:/...`. Runs none of its code."""
        kind, _, rest = model.partition(":/")
        name, _, number = rest.strip("/").partition("/")
        with (
            self._explaining(f"Cannot open the model {model}"),
            tempfile.TemporaryDirectory() as scratch,
        ):
            location, run_id = (
                self._of_run(name) if kind == "runs" else self._registered(name, number)
            )
            folder = mlflow.artifacts.download_artifacts(
                f"{location}/{WEIGHTS_FOLDER}", dst_path=scratch, tracking_uri=self.uri
            )
            yield Path(folder), Run(self.client, run_id)

    def _of_run(self, run_id: str) -> tuple[str, str]:
        outputs = self.client.get_run(run_id).outputs
        if not outputs or not outputs.model_outputs:
            raise InputError(f"The run {run_id} has no model, since it did not finish.")
        logged = self.client.get_logged_model(outputs.model_outputs[0].model_id)
        return logged.artifact_location, run_id

    def _registered(self, name_and_alias: str, number: str) -> tuple[str, str]:
        name, _, alias = name_and_alias.partition("@")
        try:
            versions = self.client.get_registered_model(name).latest_versions or []
        except MlflowException as error:
            if error.error_code != MISSING:
                raise
            names = [each.name for each in self.client.search_registered_models()]
            remedy = suggest(name, names) if names else "Register one with `train --register NAME`."
            raise InputError(f"No model is registered as '{name}'. {remedy}") from error
        newest = max((int(each.version) for each in versions), default=0)
        if alias:
            found = self.client.get_model_version_by_alias(name, alias)
        elif number == "latest" or (number.isdecimal() and int(number) <= newest):
            found = self.client.get_model_version(
                name, str(newest) if number == "latest" else number
            )
        else:
            raise InputError(f"Name a version of '{name}'. The newest is models:/{name}/{newest}.")
        return self.client.get_model_version_download_uri(name, found.version), str(found.run_id)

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
    def _explaining(self, what: str = "Cannot use the tracker") -> Iterator[None]:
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
        try:
            self.client.log_text(self.id, text, path)
        except (MlflowException, OSError) as error:
            note(f"MLflow did not take {path} ({type(error).__name__}).")

    def log_model(self, folder: Path, step: int, register: str | None) -> str:
        """Returns the model's address: in the registry if `register` names it, or by this run."""
        experiment = self.client.get_run(self.id).info.experiment_id
        logged = self.client.create_logged_model(experiment, "model", self.id)
        model_id = logged.model_id
        with tempfile.TemporaryDirectory() as scratch:
            package_model(folder, Path(scratch, "model"))
            self.client.log_model_artifacts(model_id, str(Path(scratch, "model")))
        self.client.finalize_logged_model(model_id, "READY")
        self.client.log_outputs(self.id, [LoggedModelOutput(model_id, step)])
        if register is None:
            return f"runs:/{self.id}/model"
        try:
            self.client.create_registered_model(register)
        except MlflowException as error:
            if error.error_code != TAKEN:
                raise
        # By location: MLflow would look `models:/ID` up in the default tracker, not in this one.
        created = self.client.create_model_version(
            register, logged.artifact_location, self.id, model_id=model_id
        )
        return f"models:/{register}/{created.version}"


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
