"""Loading the model that a MODEL argument names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.storage import Location, local_copy
from jobs.workspace import find_model
from reid_models.model_files import CARD, CARD_PAGE, DESCRIPTION, WEIGHTS
from reid_models.saved_model import SavedModel, weights_sha256

if TYPE_CHECKING:
    from jobs.tracking import Run


@dataclass(frozen=True)
class FoundModel:
    model: SavedModel
    address: str  # that will still mean this model when an alias has moved
    weights_sha256: str
    card: str | None  # as JSON, if it was registered
    run: Run | None  # that trained it; None for a folder


def load_model(name: str | Path, storage: Location) -> FoundModel:
    """A folder, `models:/name/3`, `models:/name@alias`, `runs:/id/model`, or a run's name or id."""
    with opened_model(name, storage) as (_, found):
        return found


@contextmanager
def opened_model(name: str | Path, storage: Location) -> Iterator[tuple[Path, FoundModel]]:
    """Also the model's folder, which may be a copy that ends with the block."""
    if not isinstance(address := find_model(name, storage), str):
        with local_copy(address, (DESCRIPTION, WEIGHTS, CARD, CARD_PAGE)) as folder:
            yield folder, _read(folder, str(address), None)
        return
    from jobs.registry import Registry  # MLflow takes seconds to import
    from jobs.tracking import Tracker

    with Registry(Tracker(storage, create=False)).fetched(address) as (folder, fixed, run):
        yield folder, _read(folder, fixed, run)


def _read(folder: Path, address: str, run: Run | None) -> FoundModel:
    card = (folder / CARD).read_text("utf-8") if (folder / CARD).is_file() else None
    return FoundModel(SavedModel.load(folder), address, weights_sha256(folder), card, run)
