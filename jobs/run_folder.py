"""A run's folder, by which the same --name finds it again."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from data_prep.errors import InputError
from data_prep.storage import locked, written_whole
from jobs.checkpoint import OPTIMIZER, PROGRESS, Saved
from jobs.recipe import dotted
from jobs.train_plan import TrainingPlan
from jobs.workspace import RUN_ID_FILE
from reid_models.saved_model import Description

RECIPE, PLAN, RESULT = "recipe.yaml", "plan.json", "result.json"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    def checkpoint(self, saved: Saved) -> Path:
        return self.path / CHECKPOINTS / saved.name

    def read(self, name: str) -> str | None:
        return (self.path / name).read_text("utf-8") if (self.path / name).is_file() else None

    def write(self, name: str, text: str) -> None:
        with written_whole(self.path / name) as partial:
            partial.write_text(text, "utf-8")

    def check(self, plan: TrainingPlan, may_be_finished: bool = False) -> None:
        """Refuses a name that is taken, unless by this very run."""
        begun, name = self.read(PLAN), self.path.name
        if not begun and not self.read(RUN_ID_FILE):
            return
        if not begun or (self.read(RESULT) and not may_be_finished):
            raise InputError(f"The run '{name}' exists, in {self.path}. Choose another --name.")
        old, new = dotted(yaml.safe_load(self.read(RECIPE) or "{}")), plan.recipe.flattened()
        changes = [f"{key}={old[key]}" for key in old if old[key] != new.get(key)]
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

    def keep_as_model(self, saved: Saved) -> None:
        rest = shutil.ignore_patterns(OPTIMIZER, PROGRESS)
        shutil.copytree(self.checkpoint(saved), self.model, ignore=rest, dirs_exist_ok=True)

    def finish(self, result: str) -> None:
        self.write(RESULT, result)
        for state in self.path.glob(f"{CHECKPOINTS}/*/{OPTIMIZER}"):  # twice the weights' size
            state.unlink()
