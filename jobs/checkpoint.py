"""A checkpoint: a model, and what training needs in order to go on from it exactly."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from data_prep.errors import InputError, first_line
from data_prep.schema import read_versioned
from reid_models.saved_model import WEIGHTS, SavedModel
from reid_models.scores import Scores

FORMAT_VERSION = 1
OPTIMIZER, PROGRESS = "optimizer.safetensors", "progress.json"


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
    """A checkpoint that is safely on disk."""

    step: int
    validation: Scores | None
    is_best: bool

    @property
    def name(self) -> str:
        return f"step-{self.step:06d}"


class Progress(BaseModel):
    format_version: int = FORMAT_VERSION
    latest: Saved
    best: Saved | None
    reports: list[Report]  # since the checkpoint before, in case the driver never logged them


@dataclass(frozen=True)
class Checkpoint:
    """Its tensors are the live ones: save it before training goes on."""

    model: SavedModel
    optimizer: dict[str, Tensor]
    progress: Progress

    def save(self, folder: Path, to_resume: bool) -> None:
        self.model.save(folder)
        if to_resume:
            save_file(
                {k: v.cpu().contiguous() for k, v in self.optimizer.items()}, folder / OPTIMIZER
            )
            (folder / PROGRESS).write_text(self.progress.model_dump_json(), "utf-8")


@dataclass(frozen=True)
class Restart:
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    progress: Progress

    @classmethod
    def read(cls, folder: Path) -> "Restart":
        try:
            progress = read_versioned(folder / PROGRESS, Progress, FORMAT_VERSION)
            return cls(load_file(folder / WEIGHTS), load_file(folder / OPTIMIZER), progress)
        except (OSError, SafetensorError, ValidationError) as error:
            raise InputError(
                f"The checkpoint {folder} is damaged ({first_line(error)}). Start again under "
                "another --name."
            ) from error
