"""The storage folder: runs, contact sheets and, by default, MLflow's database."""

import os
from pathlib import Path

from data_prep.storage import local_path

DEFAULT = "gaitfuse-runs"
RUN_ID_FILE = "mlflow-run-id"


def storage_folder(storage: str | Path | None) -> Path:
    return local_path(storage or os.environ.get("GAITFUSE_STORAGE") or DEFAULT)


def run_folder(storage: Path, name: str) -> Path:
    return storage / "runs" / name
