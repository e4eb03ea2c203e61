"""What workers tell the driver. The processes that only pass these on need no PyTorch."""

from dataclasses import dataclass

from reid_models.scores import Scores


@dataclass(frozen=True)
class Report:
    """The steps since the last report, as means over those steps and over all workers."""

    step: int  # the last of them, from 1
    steps: int
    losses: dict[str, float]
    rate: float
    seconds: float
    waited: float  # seconds, for data


@dataclass(frozen=True)
class Saved:
    """A checkpoint. It may still be on its way to storage."""

    step: int
    validation: Scores | None
    is_best: bool


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Ended:
    """A task's last event. By now its checkpoints are in storage."""

    error: Exception | None = None
    test: Scores | None = None


type Event = Report | Saved | Notice | Ended
