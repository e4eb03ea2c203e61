"""Models in MLflow: logging them, registering versions, aliases, and fetching them again."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from data_prep.errors import InputError, suggest
from data_prep.locks import check_leases
from data_prep.storage import copy_file, text_of
from jobs.moved_storage import ARTIFACTS, local_place
from jobs.packaging import WEIGHTS_FOLDER, package_model
from jobs.tracker_address import is_server
from jobs.tracking import Run, Tracker, private_artifacts, unless_taken
from jobs.workspace import RUN_ID_FILE, run_folder
from reid_models.model_files import CARD_PAGE, DESCRIPTION, WEIGHTS
from reid_models.saved_model import Description, weights_sha256

MISSING = "RESOURCE_DOES_NOT_EXIST"
WEIGHTS_TAG = "weights_sha256"
LONGEST_DESCRIPTION = 5_000  # MLflow's column


class Registry:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.client = tracker, tracker.client

    def log(self, run: Run, folder: Path, register: str | None = None) -> str:
        """Returns the model's address: in the registry if `register` names it, or by its run."""
        description = Description.read(folder)
        check_leases()
        with self.tracker.explaining(f"Cannot store the model in {folder}"):
            experiment = self.client.get_run(run.id).info.experiment_id
            logged = self.client.create_logged_model(experiment, "model", run.id)
            with tempfile.TemporaryDirectory() as scratch:
                package_model(folder, Path(scratch, "model"), bool(description.segmenter))
                with private_artifacts(self.client, logged.artifact_location):
                    self.client.log_model_artifacts(logged.model_id, str(Path(scratch, "model")))
            self.client.finalize_logged_model(logged.model_id, "READY")
            self.client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, description.step)])
            if register is None:
                return f"runs:/{run.id}/model"
            return f"models:/{register}/{self._add_version(register, logged, folder, run)}"

    def log_once(self, run: Run, folder: Path, register: str | None) -> str:
        """As `log`, for a command that may have been killed just after it did the same."""
        with self.tracker.explaining():
            earlier = self.client.search_model_versions(f"run_id = '{run.id}'") if register else []
        for version in earlier:
            if version.name == register and version.tags.get(WEIGHTS_TAG) == weights_sha256(folder):
                return f"models:/{register}/{version.version}"
        return self.log(run, folder, register)

    @contextmanager
    def fetched(self, model: str) -> Iterator[tuple[Path, str, Run]]:
        """The weights folder, lasting address and run of `models:/...` or `runs:/...`."""
        kind, _, rest = model.partition(":/")
        name, _, number = rest.strip("/").partition("/")
        with tempfile.TemporaryDirectory() as scratch:
            with self.tracker.explaining(f"Cannot open the model {model}"):
                if kind == "runs":
                    location, run_id, address = self._logged_by(name), name, f"runs:/{name}/model"
                else:
                    found = self._version(name, number)
                    location = self.client.get_model_version_download_uri(found.name, found.version)
                    run_id, address = str(found.run_id), f"models:/{found.name}/{found.version}"
                if location:
                    folder = self._download(location, scratch, address)
                else:
                    folder = self._copy_from_run_folder(run_id, scratch)
            yield folder, address, Run(self.client, run_id)

    def holder(self, name: str, alias: str) -> int | None:
        with self.tracker.explaining():
            version = self._model(name).aliases.get(alias)
        return int(version) if version else None

    def move(self, name: str, alias: str, version: int, reason: str) -> None:
        with self.tracker.explaining(f"Cannot set the alias '{alias}'"):
            self.client.set_registered_model_alias(name, alias, str(version))
            self.client.set_model_version_tag(name, str(version), f"promotion.{alias}", reason)

    def _add_version(self, name: str, logged: LoggedModel, folder: Path, run: Run) -> str:
        description = Description.read(folder)
        tags = {
            WEIGHTS_TAG: weights_sha256(folder),
            "dataset.fingerprint": description.dataset_fingerprint,
            **({"parent": description.parent} if description.parent else {}),
        }
        check_leases()
        with self.tracker.lock:
            with unless_taken():
                self.client.create_registered_model(name)
            # By location: MLflow would look `models:/ID` up in the default tracker, not this one.
            return self.client.create_model_version(
                name,
                logged.artifact_location,
                run.id,
                tags,
                description=(folder / CARD_PAGE).read_text("utf-8")[:LONGEST_DESCRIPTION],
                model_id=logged.model_id,
            ).version

    def _logged_by(self, run_id: str) -> str | None:
        outputs = self.client.get_run(run_id).outputs
        if not outputs or not outputs.model_outputs:
            return None
        return self.client.get_logged_model(outputs.model_outputs[0].model_id).artifact_location

    def _download(self, location: str, scratch: str, address: str) -> Path:
        """The weights alone, so that none of the model's code runs."""
        if (
            not is_server(self.tracker.uri)
            and (place := local_place(location))
            and not place.exists()
        ):
            raise InputError(
                f"The files of {address} are no longer in {place}. If the storage folder has "
                f"moved, keep its {ARTIFACTS}/ beside its mlflow.db."
            )
        return Path(
            mlflow.artifacts.download_artifacts(
                f"{location}/{WEIGHTS_FOLDER}", dst_path=scratch, tracking_uri=self.tracker.uri
            )
        )

    def _copy_from_run_folder(self, run_id: str, scratch: str) -> Path:
        """A run that was killed on its way to MLflow has its model there all the same."""
        name = self.client.get_run(run_id).info.run_name
        folder = run_folder(self.tracker.storage, name)
        is_its_folder = text_of(folder / RUN_ID_FILE) == run_id
        if not (is_its_folder and text_of(folder / "model" / DESCRIPTION)):
            raise InputError(
                f"The run '{name}' has not finished, and has no model yet. If it has stopped, "
                f"resume it with `gaitfuse train` and --name {name}."
                if is_its_folder
                else f"The run {run_id} has no model. It did not finish, or it was a study's "
                "trial and not the best."
            )
        for file in (WEIGHTS, DESCRIPTION):
            copy_file(folder / "model" / file, Path(scratch, "model", file))
        return Path(scratch, "model")

    def _model(self, name: str) -> RegisteredModel:
        try:
            return self.client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code != MISSING:
                raise
            names = [each.name for each in self.client.search_registered_models()]
            remedy = suggest(name, names) if names else "Register one with `gaitfuse register`."
            raise InputError(f"No model is registered as '{name}'. {remedy}") from error

    def _version(self, name_and_alias: str, number: str) -> ModelVersion:
        name, _, alias = name_and_alias.partition("@")
        newest = max((int(v.version) for v in self._model(name).latest_versions or []), default=0)
        if not newest:
            raise InputError(f"'{name}' has no version yet. Add one with `gaitfuse register`.")
        if alias:
            return self.client.get_model_version_by_alias(name, alias)
        if number == "latest" or (number.isdecimal() and int(number) <= newest):
            return self.client.get_model_version(
                name, str(newest) if number == "latest" else number
            )
        raise InputError(f"Name a version of '{name}'. The newest is models:/{name}/{newest}.")
