"""The MATLAB tables that come with some benchmarks."""

import io

import numpy as np
from numpy.typing import NDArray

from data_prep.errors import InputError, first_line
from data_prep.storage import Location

MAX_BYTES = 50_000_000


def read_matrix(path: Location, key: str) -> NDArray[np.int64]:
    from scipy.io import loadmat  # slow to import, and few layouts need it

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it the benchmark's own file?")
    contents = io.BytesIO(path.read_bytes())
    try:
        return np.asarray(loadmat(contents, variable_names=[key])[key], np.int64)
    except Exception as error:  # SciPy has no one error for a damaged file
        raise InputError(
            f"{path} has no table of numbers named {key} ({first_line(error)}). Download it again."
        ) from error
