"""A run's folder, by which the same --name finds it again."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from data_prep.errors import InputError
from data_prep.locks import LOCK, locked
from data_prep.storage import SCRATCH, Location, copy_file, names_in, text_of, write_whole
from jobs.checkpoint_store import CheckpointStore
from jobs.recipe import dotted
from jobs.train_plan import TrainingPlan
from reid_models.model_files import CARD, CARD_PAGE, DESCRIPTION, WEIGHTS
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
        if not begun and is_vacant(self.path):
            return
        if not begun or (self.read(RESULT) and not may_be_finished):
            raise InputError(f"The run '{name}' exists, in {self.path}. Choose another --name.")
        old, new = dotted(yaml.safe_load(self.read(RECIPE) or "{}")), plan.recipe.flattened()
        changes = [f"{k}={old[k]}" for k in old if k not in FREE_KEYS and old[k] != new.get(k)]
        if changes or not _is_same_run(Description.model_validate_json(begun), plan.description):
            was = ", ".join(changes[:3]) or "other data, or another protocol or --init"
            raise InputError(
                f"The run '{name}' was begun with {was}. Run it as it was to resume it, "
                "or choose another --name."
            )

    @contextmanager
    def held(self) -> Iterator[RunFolder]:
        """Keeps other commands out. Write through the folder that it yields."""
        refusal = f"The run '{self.path.name}' is running in another command."
        with locked(self.path, refusal) as path:
            yield RunFolder(path)

    @contextmanager
    def opened(self, plan: TrainingPlan, may_be_finished: bool = False) -> Iterator[RunFolder]:
        """As `held`, for the run of this plan alone."""
        with self.held() as folder:
            folder.check(plan, may_be_finished)
            folder.write(PLAN, plan.description.model_dump_json())
            folder.write(RECIPE, plan.recipe.as_yaml())
            yield folder

    def keep_model(self, step: int) -> None:
        """The description comes last, so that it marks the model as whole."""
        for name in (WEIGHTS, DESCRIPTION):
            copy_file(self.checkpoints.place(step) / name, self.model / name)

    @contextmanager
    def local_model(self) -> Iterator[Path]:
        """The run's model as a local folder. A card that the block writes there is kept."""
        with tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch:
            local = self.model if isinstance(self.model, Path) else Path(scratch, "model")
            for name in (WEIGHTS, DESCRIPTION) if local != self.model else ():
                copy_file(self.model / name, local / name)
            yield local
            for name in (CARD, CARD_PAGE) if local != self.model else ():
                if (local / name).is_file():
                    copy_file(local / name, self.model / name)


def is_vacant(folder: Location) -> bool:
    """Whether it holds nothing, or only what a command that was killed at its start leaves."""
    return all(name == LOCK or SCRATCH.fullmatch(name) for name in names_in(folder))


def _is_same_run(begun: Description, now: Description) -> bool:
    """Apart from how each release signs footage, and from where a parent's folder has moved."""
    changes: dict[str, object] = {"trained_on": now.trained_on, "validated_on": now.validated_on}
    if (old := Path(begun.parent or "")).is_absolute() and not old.exists():
        changes["parent"] = now.parent if Path(now.parent or "").name == old.name else begun.parent
    people = [([*each.trained_on], [*each.validated_on]) for each in (begun, now)]
    return people[0] == people[1] and begun.model_copy(update=changes) == now
