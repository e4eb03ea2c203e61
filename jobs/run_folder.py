"""A run's folder, by which the same --name finds it again."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from data_prep.errors import InputError
from data_prep.locks import locked
from data_prep.storage import Location, copy_file, text_of, write_whole
from jobs.checkpoint_store import CheckpointStore
from jobs.recipe import dotted
from jobs.train_plan import TrainingPlan
from jobs.workspace import RUN_ID_FILE
from reid_models.model_files import DESCRIPTION, WEIGHTS
from reid_models.saved_model import Description

RECIPE, PLAN, RESULT = "recipe.yaml", "plan.json", "result.json"
# They fit a run to its hardware, and may change when it resumes.
FREE_KEYS = ("train.accumulate", "train.checkpoint_minutes", "train.cuda_graph")


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def model(self) -> Location:
        return self.path / "model"

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints")

    def read(self, name: str) -> str | None:
        return text_of(self.path / name)

    def write(self, name: str, text: str) -> None:
        write_whole(self.path / name, text)

    def check(self, plan: TrainingPlan, may_be_finished: bool = False) -> None:
        """Refuses a name that is taken, unless by this very run."""
        begun, name = self.read(PLAN), self.path.name
        if not begun and not self.read(RUN_ID_FILE):
            return
        if not begun or (self.read(RESULT) and not may_be_finished):
            raise InputError(f"The run '{name}' exists, in {self.path}. Choose another --name.")
        old, new = dotted(yaml.safe_load(self.read(RECIPE) or "{}")), plan.recipe.flattened()
        changes = [f"{k}={old[k]}" for k in old if k not in FREE_KEYS and old[k] != new.get(k)]
        if changes or Description.model_validate_json(begun) != plan.description:
            was = ", ".join(changes[:3]) or "other data, or another protocol or --init"
            raise InputError(
                f"The run '{name}' was begun with {was}. Run it as it was to resume it, "
                "or choose another --name."
            )

    @contextmanager
    def opened(self, plan: TrainingPlan) -> Iterator[None]:
        with locked(self.path, f"The run '{self.path.name}' is running in another command."):
            self.check(plan)
            self.write(RECIPE, plan.recipe.as_yaml())
            self.write(PLAN, plan.description.model_dump_json())
            yield

    @contextmanager
    def making_model(self, step: int | None = None) -> Iterator[Path]:
        """The run's model as a local folder, from the checkpoint of `step` if that is given.

        What the block adds to the folder is kept.
        """
        with tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch:
            local = self.model if isinstance(self.model, Path) else Path(scratch, "model")
            source = self.checkpoints.place(step) if step else self.model
            for name in (WEIGHTS, DESCRIPTION) if source != local else ():
                copy_file(source / name, local / name)
            yield local
            for file in local.iterdir() if local != self.model else ():
                copy_file(file, self.model / file.name)
