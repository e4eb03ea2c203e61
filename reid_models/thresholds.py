"""The similarity above which two tracklets are taken for one person, at chosen rates of error."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from data_prep.labels import Labels
from reid_models.postprocessing import Vectors

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001, 0.0001)
FEWEST_FALSE_ACCEPTS = 5  # with fewer, a threshold would be a guess


class Threshold(BaseModel):
    false_accept_rate: float  # among pairs of different people
    similarity: float  # accept what lies above it
    true_accept_rate: float  # among pairs of one person on different cameras


def thresholds(labels: Sequence[Labels], embeddings: Vectors) -> list[Threshold]:
    """For each rate that there are enough pairs to measure. The embeddings have unit length."""
    first, second = np.triu_indices(len(labels), k=1)
    similarities = (embeddings @ embeddings.T)[first, second]
    people, cameras = (
        np.unique([getattr(label, column) for label in labels], return_inverse=True)[1]
        for column in ("person", "camera")
    )
    is_same = people[first] == people[second]
    strangers = np.sort(similarities[~is_same])[::-1]
    matches = similarities[is_same & (cameras[first] != cameras[second])]
    return [
        Threshold(
            false_accept_rate=rate,
            similarity=float(strangers[accepted]),
            true_accept_rate=float(np.mean(matches > strangers[accepted])),
        )
        for rate in FALSE_ACCEPT_RATES
        if (accepted := int(rate * len(strangers))) >= FEWEST_FALSE_ACCEPTS
    ]
