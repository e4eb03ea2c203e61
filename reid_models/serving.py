"""A model in use: from a tracklet's image files to its embedding. It needs no Ray or MLflow."""

import base64
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from data_prep import images
from data_prep.errors import InputError
from data_prep.footage import LoadedFootage, load_footage
from data_prep.segmentation import Segment, masks_for
from reid_models.embedder import Embedder
from reid_models.precision import default_device, uses_bf16
from reid_models.protocols import TestOptions
from reid_models.saved_model import SavedModel

if TYPE_CHECKING:
    import pandas as pd

type Files = Mapping[int, bytes]  # by frame number

MOST_TRACKLETS, MOST_IMAGES, MOST_PIXELS = 4_096, 200_000, 10**9  # in one request


class ServedModel:
    def __init__(self, model: SavedModel, options: TestOptions | None = None) -> None:
        self.description = description = model.description
        self.embedder = Embedder(
            model.network,
            description.reader,
            options or description.test,
            default_device(),
            "float32",
        )

    @classmethod
    def load(cls, folder: str | Path) -> ServedModel:
        return cls(SavedModel.load(Path(folder)))

    def embed(self, frames: Sequence[bytes], masks: Sequence[bytes] = ()) -> NDArray[np.float32]:
        """One tracklet, as the contents of its image files in time order."""
        return self.embedder([self._in_order("the tracklet", frames, masks)])[0]

    # Quoted, since `inspect.signature` would evaluate it, and servers call that.
    def predict(self, model_input: "pd.DataFrame") -> NDArray[np.float32]:  # noqa: UP037
        """A row is a tracklet: `frames` and `masks` list its base64 image files, in time order."""
        if not len(model_input):
            raise InputError("The request holds no tracklet. Send rows with frames or masks.")
        _check_limit(len(model_input), MOST_TRACKLETS, "tracklets")
        rows = [
            [_decoded(number, row, column) for column in ("frames", "masks")]
            for number, row in enumerate(model_input.to_dict("records"))
        ]
        _check_size([file for row in rows for files in row for file in files])
        return self.embedder([self._in_order(f"row {i}", *row) for i, row in enumerate(rows)])

    def footage(self, name: str, frames: Files, masks: Files) -> LoadedFootage:
        """Segments the frames if they come without masks and the model reads any."""
        _check_size([*frames.values(), *masks.values()])
        load = partial(load_footage, name, keypoints={}, version=self.description.gait_version)
        footage = load(frames, masks)
        for column, number, reason in footage.unreadable:
            raise InputError(f"In {name}, {column}[{number}] is unreadable: {reason}.")
        if frames and not masks and self.description.segmenter:
            made = masks_for(frames.values(), self._segment)
            footage = load(frames, dict(zip(frames, made, strict=True)))
        for column in self.description.model.inputs.required_columns:
            if not len(footage.positions(column)):
                needed = "frames" if column == "frames" else "masks that show a body"
                raise InputError(f"This model needs {needed}, and {name} has none.")
        return footage

    def _in_order(
        self, name: str, frames: Sequence[bytes], masks: Sequence[bytes]
    ) -> LoadedFootage:
        if frames and masks and len(frames) != len(masks):
            raise InputError(
                f"In {name} there are {len(frames)} frames and {len(masks)} masks. "
                "Send one mask for each frame, or none."
            )
        return self.footage(name, dict(enumerate(frames)), dict(enumerate(masks)))

    @cached_property
    def _segment(self) -> Segment:
        name = os.environ.get("GAITFUSE_SEGMENTER") or str(self.description.segmenter)
        return load_segmenter(name, "Give masks, or set GAITFUSE_SEGMENTER to a SAM 2 folder.")


def load_segmenter(name: str, remedy: str) -> Segment:
    from data_prep.sam import Segmenter  # Transformers takes seconds to import

    device = default_device()
    try:
        return Segmenter(name, device, uses_bf16("auto", device))
    except InputError as error:
        raise InputError(f"{error}\n{remedy}") from error


def _check_size(files: Sequence[bytes]) -> None:
    """By the files' headers, since a few kilobytes can hold a picture of 40 million pixels."""
    _check_limit(len(files), MOST_IMAGES, "images")
    pixels = 0
    for file in files:
        with suppress(images.UnreadableImage):  # which is reported with its place
            pixels += math.prod(images.stated_size(images.checked(file)))
    _check_limit(pixels, MOST_PIXELS, "pixels")


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"The request holds {count:,} {what}, over the limit of {limit:,}. Send crops of "
            "people and not whole frames, and fewer at a time."
        )


def _decoded(number: int, row: dict[Any, Any], column: str) -> list[bytes]:
    cell = row.get(column)
    try:
        return [*map(base64.b64decode, cell if isinstance(cell, list | np.ndarray) else [])]
    except (ValueError, TypeError) as error:
        raise InputError(f"In row {number}, one of the {column} is not base64: {error}.") from error


def _load_pyfunc(folder: str) -> ServedModel:
    """Stored MLflow models name this function."""
    return ServedModel.load(folder)
