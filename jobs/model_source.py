"""Finding the model that a MODEL argument names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.errors import InputError
from jobs.workspace import RUN_ID_FILE, run_folder
from reid_models.saved_model import CARD, DESCRIPTION, SavedModel, weights_sha256

if TYPE_CHECKING:
    from jobs.tracking import Run


@dataclass(frozen=True)
class FoundModel:
    model: SavedModel
    address: str  # that will still mean this model when an alias has moved
    weights_sha256: str
    card: str | None  # as JSON, if it was registered
    run: "Run | None"  # that trained it; None for a folder


def load_model(name: str | Path, storage: Path) -> FoundModel:
    """A folder, `models:/name/3`, `models:/name@alias`, `runs:/id/model`, or a run's name or id."""
    with opened_model(name, storage) as (_, found):
        return found


@contextmanager
def opened_model(name: str | Path, storage: Path) -> Iterator[tuple[Path, FoundModel]]:
    """Also the model's folder, which may be a copy that ends with the block."""
    address, folder = str(name), Path(name).expanduser()
    if not address.startswith(("models:/", "runs:/")):
        run_id_file = run_folder(storage, address) / RUN_ID_FILE
        if (folder / DESCRIPTION).is_file():
            yield folder, _read(folder, str(folder.resolve()), None)
            return
        if run_id_file.is_file():
            address = f"runs:/{run_id_file.read_text()}/model"
        elif re.fullmatch(r"[0-9a-f]{32}", address):
            address = f"runs:/{address}/model"
        else:
            raise InputError(
                f"'{name}' is no folder with a {DESCRIPTION}, and no run in {storage}. Name a "
                "model as models:/NAME/VERSION, as models:/NAME@ALIAS, by its run or by its folder."
            )
    from jobs.registry import Registry  # MLflow takes seconds to import
    from jobs.tracking import Tracker

    with Registry(Tracker(storage, create=False)).fetched(address) as (folder, fixed, run):
        yield folder, _read(folder, fixed, run)


def _read(folder: Path, address: str, run: "Run | None") -> FoundModel:
    card = (folder / CARD).read_text("utf-8") if (folder / CARD).is_file() else None
    return FoundModel(SavedModel.load(folder), address, weights_sha256(folder), card, run)
