"""The storage folder: runs, studies, reports, pictures and, by default, MLflow's database."""

import os
import re
import secrets
import time
from pathlib import Path

from data_prep.errors import InputError
from data_prep.storage import Location, locate

DEFAULT = "gaitfuse-runs"
RUN_ID_FILE = "mlflow-run-id"


def storage_folder(storage: "str | Location | None") -> Location:
    return locate(storage or os.environ.get("GAITFUSE_STORAGE") or DEFAULT)


def run_folder(storage: Location, name: str) -> Location:
    return storage / "runs" / name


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
