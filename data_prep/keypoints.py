"""A tracklet's pose keypoints, as a JSON file."""

from pathlib import Path

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from data_prep.errors import InputError

Keypoints = dict[int, list[tuple[FiniteFloat, FiniteFloat, FiniteFloat]]]
_KEYPOINTS = TypeAdapter(Keypoints)


def read_keypoints(path: Path) -> Keypoints:
    try:
        return _KEYPOINTS.validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} does not hold keypoints ({error.errors()[0]['msg']}). Map each frame number "
            'to its points, in the frame\'s pixels: {"12": [[x, y, confidence], ...]}'
        ) from error
