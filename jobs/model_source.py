"""Finding the model that a MODEL argument names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.errors import InputError
from data_prep.storage import S3, Location, local_copy, locate, text_of
from jobs.workspace import RUN_ID_FILE, run_folder
from reid_models.saved_model import (
    CARD,
    CARD_PAGE,
    DESCRIPTION,
    WEIGHTS,
    SavedModel,
    weights_sha256,
)

if TYPE_CHECKING:
    from jobs.tracking import Run


@dataclass(frozen=True)
class FoundModel:
    model: SavedModel
    address: str  # that will still mean this model when an alias has moved
    weights_sha256: str
    card: str | None  # as JSON, if it was registered
    run: "Run | None"  # that trained it; None for a folder


def load_model(name: str | Path, storage: Location) -> FoundModel:
    """A folder, `models:/name/3`, `models:/name@alias`, `runs:/id/model`, or a run's name or id."""
    with opened_model(name, storage) as (_, found):
        return found


@contextmanager
def opened_model(name: str | Path, storage: Location) -> Iterator[tuple[Path, FoundModel]]:
    """Also the model's folder, which may be a copy that ends with the block."""
    address = str(name)
    if not address.startswith(("models:/", "runs:/")):
        place = locate(address) if address.startswith(S3) else Path(name).expanduser().resolve()
        if (place / DESCRIPTION).is_file():
            with local_copy(place, (DESCRIPTION, WEIGHTS, CARD, CARD_PAGE)) as folder:
                yield folder, _read(folder, str(place), None)
            return
        if "/" not in address and (run_id := text_of(run_folder(storage, address) / RUN_ID_FILE)):
            address = f"runs:/{run_id}/model"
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
