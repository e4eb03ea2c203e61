"""A tracklet's pose keypoints, as a JSON file."""

from collections.abc import Mapping

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from data_prep.errors import InputError
from data_prep.storage import Location

type Keypoints = dict[int, list[tuple[FiniteFloat, FiniteFloat, FiniteFloat]]]
_KEYPOINTS = TypeAdapter(Keypoints)


def read_keypoints(path: Location, corners: Mapping[int, tuple[int, int]]) -> dict[int, bytes]:
    """As stored: in the pixels of each crop, whose corner in its scene is given if we cut it."""
    try:
        keypoints = _KEYPOINTS.validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} does not hold keypoints ({error.errors()[0]['msg']}). Map each frame number "
            'to its points, in the frame\'s pixels: {"12": [[x, y, confidence], ...]}'
        ) from error
    return {
        number: (np.reshape(points, (-1, 3)) - (*corners.get(number, (0, 0)), 0))
        .astype("<f4")
        .tobytes()
        for number, points in keypoints.items()
    }
