"""View labels as angles: 0 faces the camera, 90 is seen from the side, 180 from behind."""

import math
from collections.abc import Iterable, Sequence

from data_prep.errors import InputError
from data_prep.labels import Labels

UNKNOWN = -1


def degrees(view: str | None) -> float | None:
    """None for a view that is missing, or is no number."""
    try:
        angle = float((view or "nan").replace(",", "."))
    except ValueError:
        return None
    return angle if math.isfinite(angle) else None


def folded_angle(label: Labels) -> float | None:
    """From 0 to 180, so that a mirrored clip keeps its angle."""
    if label.view is None:
        return None
    if (angle := degrees(label.view)) is None:
        raise InputError(
            f"The view of {label.tracklet} is '{label.view}', not an angle. Give views in degrees "
            "(0 faces the camera, 90 is the side), or set model.view_estimator=null."
        )
    return round(abs((angle + 180) % 360 - 180), 6)


def distinct_angles(labels: Iterable[Labels]) -> tuple[float, ...]:
    """The classes of a view estimator. Empty if there is nothing to tell apart."""
    angles = sorted({angle for label in labels if (angle := folded_angle(label)) is not None})
    return tuple(angles) if len(angles) > 1 else ()


def view_classes(labels: Sequence[Labels], angles: Sequence[float]) -> list[int]:
    if not angles:
        return [UNKNOWN] * len(labels)
    classes: dict[float | None, int] = {angle: number for number, angle in enumerate(angles)}
    return [classes.get(folded_angle(label), UNKNOWN) for label in labels]
