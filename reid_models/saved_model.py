"""A model on disk: safetensors weights, and a description that includes its preprocessing."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from data_prep.errors import InputError, first_line
from data_prep.permissions import make_folder, restrict
from data_prep.schema import read_versioned
from data_prep.storage import write_whole
from reid_models.batch import ClipReader, DataConfig
from reid_models.model_files import DESCRIPTION, WEIGHTS
from reid_models.models import AnyModelConfig
from reid_models.models.base import Context
from reid_models.protocols import Division, TestOptions

FORMAT_VERSION = 1
MAKERS_TERMS = "Those of the makers of"  # how a benchmark's begin, unless a user states them


class DataUse(BaseModel):
    name: str
    fingerprint: str
    terms: str | None = None
    is_inherited: bool = False

    @property
    def lacks_terms(self) -> bool:
        """Whether nobody has stated any for the model's own data."""
        return not self.is_inherited and (self.terms or MAKERS_TERMS).startswith(MAKERS_TERMS)


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    model: AnyModelConfig
    data: DataConfig
    test: TestOptions
    angles: tuple[float, ...]  # the view estimator's classes; none means a gait weight of 1
    dataset_fingerprint: str
    # Each person's name, with the signatures of their footage.
    trained_on: dict[str, list[str]]
    validated_on: dict[str, list[str]]
    borrowed_footage: list[str] = []  # signatures that a parent or a borrowed view estimator saw
    borrowed_validation: list[str] = []  # those of them that were only validated on
    parent: str | None = None  # the model that it was fine-tuned from
    training_data: list[DataUse] = []
    segmenter: str | None = None  # for tracklets that come without masks
    divisions: dict[str, Division] = {}  # how it trained on each dataset, by fingerprint
    gait_version: int = 1  # of the GEIs and qualities that it learned from
    step: int = 0

    @property
    def reader(self) -> ClipReader:
        return ClipReader(self.model.inputs, self.data)

    def uses(self) -> list[DataUse]:
        return self.training_data or [DataUse(name="", fingerprint=self.dataset_fingerprint)]

    def seen_footage(self) -> set[str]:
        return self.training_footage().union(self.validation_footage(), self.borrowed_footage)

    def training_footage(self) -> set[str]:
        borrowed = set(self.borrowed_footage) - set(self.borrowed_validation)
        return borrowed.union(*self.trained_on.values())

    def validation_footage(self) -> set[str]:
        return set().union(*self.validated_on.values())

    def build(self, load_pretrained: bool) -> nn.Module:
        context = Context(self.data, len(self.trained_on), self.angles, load_pretrained)
        return self.model.build(context)

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return read_versioned(folder / DESCRIPTION, cls, FORMAT_VERSION)
        except (OSError, ValidationError) as error:
            raise InputError(
                f"{folder / DESCRIPTION} is missing or damaged. Name a model that gaitfuse saved."
            ) from error


@dataclass(frozen=True)
class SavedModel:
    description: Description
    network: nn.Module

    def save(self, folder: Path) -> None:
        make_folder(folder)
        state = {
            name: value.cpu().contiguous() for name, value in self.network.state_dict().items()
        }
        save_file(state, folder / WEIGHTS)
        restrict(folder / WEIGHTS)
        write_whole(folder / DESCRIPTION, self.description.model_dump_json(indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Needs no model hub, and runs nothing that the folder holds."""
        description = Description.read(folder)
        network = description.build(load_pretrained=False)
        try:
            network.load_state_dict(load_file(folder / WEIGHTS))
        except (OSError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{folder / WEIGHTS} is missing, damaged or another model's "
                f"({first_line(error)}). Copy the model again."
            ) from error
        return cls(description, network.eval())


def weights_sha256(folder: Path) -> str:
    with (folder / WEIGHTS).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
