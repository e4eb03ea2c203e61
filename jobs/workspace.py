"""The storage folder: runs, studies, reports, pictures and, by default, MLflow's database."""

import os
import re
import secrets
import time
from pathlib import Path

from data_prep.errors import InputError
from data_prep.storage import S3, Location, locate, text_of
from reid_models.model_files import DESCRIPTION

DEFAULT = "gaitfuse-runs"
RUN_ID_FILE = "mlflow-run-id"


def storage_folder(storage: str | Location | None) -> Location:
    return locate(storage_name(storage))


def storage_name(storage: str | Location | None) -> str:
    return str(storage or os.environ.get("GAITFUSE_STORAGE") or DEFAULT)


def run_folder(storage: Location, name: str) -> Location:
    return storage / "runs" / name


def find_model(name: str | Path, storage: Location) -> str | Location:
    """A model's folder, or as text its address in MLflow."""
    if (address := str(name)).startswith(("models:/", "runs:/")):
        return address
    place = locate(address) if address.startswith(S3) else Path(name).expanduser().resolve()
    if (place / DESCRIPTION).is_file():
        return place
    if "/" not in address and (run_id := text_of(run_folder(storage, address) / RUN_ID_FILE)):
        return f"runs:/{run_id}/model"
    if re.fullmatch(r"[0-9a-f]{32}", address):
        return f"runs:/{address}/model"
    raise InputError(
        f"'{name}' is no folder with a {DESCRIPTION}, and no run in {storage}. Name a model as "
        "models:/NAME/VERSION, as models:/NAME@ALIAS, by its run or by its folder."
    )


def stamp() -> str:
    """For a name that sorts by time and is not taken."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def run_name(recipe: str | Path, given: str | None) -> str:
    stem = re.sub(r"\W", "-", Path(recipe).stem).strip("-")[:40] or "run"
    check_name("--name", name := given or f"{stem}-{stamp()}")
    return name


def check_name(option: str, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(
            f"{option} '{name}' is not a usable name. Use up to 100 letters, digits, '.', '_' "
            "and '-', beginning with a letter or digit."
        )
