"""A checkpoint: a model, and what training needs in order to go on from it exactly."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from data_prep.errors import InputError, first_line
from data_prep.permissions import restrict
from data_prep.schema import read_versioned
from data_prep.storage import write_whole
from jobs.events import Report, Saved
from reid_models.model_files import DESCRIPTION, WEIGHTS
from reid_models.saved_model import SavedModel

FORMAT_VERSION = 1
OPTIMIZER, PROGRESS = "optimizer.safetensors", "progress.json"
FILES = (WEIGHTS, DESCRIPTION, OPTIMIZER, PROGRESS)  # the last marks a checkpoint as whole


class DamagedCheckpoint(InputError):
    """One of its files is missing or cut short."""


class Progress(BaseModel):
    format_version: int = FORMAT_VERSION
    latest: Saved
    best: Saved | None
    # The whole run so far, in case the tracker never got it.
    reports: list[Report]
    validated: list[Saved] = []

    def history(self) -> list[Report | Saved]:
        saved = {each.step: each for each in (*self.validated, self.best, self.latest) if each}
        return sorted([*self.reports, *saved.values()], key=lambda event: event.step)

    def needed_steps(self) -> set[int]:
        return {each.step for each in (self.latest, self.best) if each}


@dataclass(frozen=True)
class Checkpoint:
    """Its tensors are the live ones: save it before training goes on."""

    model: SavedModel
    optimizer: dict[str, Tensor]
    progress: Progress

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        save_file({k: v.cpu().contiguous() for k, v in self.optimizer.items()}, folder / OPTIMIZER)
        restrict(folder / OPTIMIZER)
        write_whole(folder / PROGRESS, self.progress.model_dump_json())


@dataclass(frozen=True)
class Restart:
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    progress: Progress

    @classmethod
    def read(cls, folder: Path) -> Restart:
        try:
            progress = read_versioned(folder / PROGRESS, Progress, FORMAT_VERSION)
            return cls(load_file(folder / WEIGHTS), load_file(folder / OPTIMIZER), progress)
        except (FileNotFoundError, SafetensorError, ValidationError) as error:
            raise DamagedCheckpoint(f"is damaged ({first_line(error)})") from error
