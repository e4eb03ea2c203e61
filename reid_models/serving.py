"""The entry point that `mlflow.pyfunc.load_model` calls. It needs neither Ray nor MLflow."""

import base64
import binascii
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from data_prep.errors import InputError
from data_prep.footage import LoadedFootage, load_footage
from reid_models.embedder import Embedder
from reid_models.precision import default_device
from reid_models.saved_model import SavedModel

if TYPE_CHECKING:
    import pandas as pd


class ServedModel:
    def __init__(self, model: SavedModel) -> None:
        description = model.description
        self.required = description.model.inputs.required_columns
        self.embedder = Embedder(
            model.network, description.reader, description.test, default_device(), "float32"
        )

    def predict(self, model_input: "pd.DataFrame") -> NDArray[np.float32]:
        """A row is a tracklet: `frames` and `masks` list its base64 image files, in time order."""
        rows = model_input.to_dict("records")
        return self.embedder([self._footage(f"row {i}", row) for i, row in enumerate(rows)])

    def _footage(self, name: str, row: dict[Any, Any]) -> LoadedFootage:
        frames, masks = (_files(name, row.get(column)) for column in ("frames", "masks"))
        if frames and masks and len(frames) != len(masks):
            raise InputError(
                f"In {name} there are {len(frames)} frames and {len(masks)} masks. "
                "Send one mask for each frame."
            )
        footage = load_footage(name, frames, masks, {})
        for column, number, reason in footage.unreadable:
            raise InputError(f"In {name}, {column}[{number}] is unreadable: {reason}.")
        for column in self.required:
            if not len(footage.positions(column)):
                needed = "frames" if column == "frames" else "masks that show a body"
                raise InputError(f"This model needs {needed}, and {name} has none.")
        return footage


def _files(name: str, cell: object) -> dict[int, bytes]:
    try:
        entries = cell if isinstance(cell, list | np.ndarray) else []
        return dict(enumerate(map(base64.b64decode, entries)))
    except binascii.Error as error:
        raise InputError(f"An image in {name} is not base64: {error}.") from error


def _load_pyfunc(folder: str) -> ServedModel:
    return ServedModel(SavedModel.load(Path(folder)))
