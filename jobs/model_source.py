"""Finding the model that a MODEL argument names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.errors import InputError
from jobs.workspace import RUN_ID_FILE, run_folder
from reid_models.saved_model import DESCRIPTION, SavedModel, weights_sha256

if TYPE_CHECKING:
    from jobs.tracking import Run


@dataclass(frozen=True)
class FoundModel:
    model: SavedModel
    weights_sha256: str
    run: "Run | None"  # that trained it; None for a folder


def load_model(name: str | Path, storage: Path) -> FoundModel:
    """A folder, `models:/name/3`, `models:/name@alias`, `runs:/id/model`, or a run's name or id."""
    address, folder = str(name), Path(name).expanduser()
    if not address.startswith(("models:/", "runs:/")):
        run_id_file = run_folder(storage, address) / RUN_ID_FILE
        if (folder / DESCRIPTION).is_file():
            return FoundModel(SavedModel.load(folder), weights_sha256(folder), None)
        if run_id_file.is_file():
            address = f"runs:/{run_id_file.read_text()}/model"
        elif re.fullmatch(r"[0-9a-f]{32}", address):
            address = f"runs:/{address}/model"
        else:
            raise InputError(
                f"'{name}' is no folder with a {DESCRIPTION}, and no run in {storage}. Name a "
                "model as models:/NAME/VERSION, as models:/NAME@ALIAS, by its run or by its folder."
            )
    from jobs.tracking import Tracker  # MLflow takes seconds to import

    with Tracker(storage, create=False).fetched(address) as (folder, run):
        return FoundModel(SavedModel.load(folder), weights_sha256(folder), run)
