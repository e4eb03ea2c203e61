"""A study's record of its trials. It is all that resuming needs, and it holds no pickle."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from data_prep.errors import InputError
from data_prep.schema import read_versioned
from data_prep.storage import Location, text_of, write_whole
from reid_models.scores import Scores

FORMAT_VERSION = 1
FILE = "study.json"


class Trial(BaseModel):
    number: int
    params: dict[str, Any]
    variant: str | None = None  # these three place a trial in a grid
    seed: int | None = None
    split: int | None = None
    state: Literal["running", "finished", "pruned", "failed"] = "running"
    reason: str = ""  # why it failed
    run_id: str = ""
    planned_steps: int = 0
    steps: int = 0
    curve: list[tuple[int, float]] = []  # the objective at each checkpoint's step
    score: float | None = None  # the objective, of the checkpoint that was kept
    mAP_by_person: dict[str, float] = {}  # on validation, of that checkpoint
    test: Scores | None = None  # in a grid only

    @property
    def standing(self) -> tuple[float, int]:
        """Of equals the earlier is better, so that the untuned recipe wins a tie."""
        return self.score or 0.0, -self.number


class Refusal(BaseModel):
    params: dict[str, Any]
    reason: str


class Ledger(BaseModel):
    format_version: int = FORMAT_VERSION
    identity: dict[str, Any]  # what may not change when the study goes on
    run_id: str = ""
    seconds: float = 0.0
    trials: list[Trial] = []
    refused: list[Refusal] = []
    models: dict[str, str] = {}  # that were logged, refitted or registered, by what they are

    @classmethod
    def open(cls, folder: Location, identity: dict[str, Any]) -> Ledger:
        if text_of(folder / FILE) is None:
            return cls(identity=identity)
        try:
            ledger = read_versioned(folder / FILE, cls, FORMAT_VERSION)
        except ValidationError as error:
            raise InputError(f"{folder / FILE} is damaged. Choose another --name.") from error
        for key in sorted(ledger.identity.keys() & identity.keys()):
            if ledger.identity[key] != identity[key]:
                raise InputError(
                    f"The study '{folder.name}' was begun with another {key}, so its trials could "
                    "not be compared with new ones. Run it as it was, or choose another --name."
                )
        return ledger

    def save(self, folder: Location) -> None:
        write_whole(folder / FILE, self.model_dump_json(indent=1))

    def in_state(self, *states: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.state in states]

    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state != "running"]

    def best(self) -> Trial | None:
        scored = [trial for trial in self.in_state("finished") if trial.score is not None]
        return max(scored, key=lambda trial: trial.standing, default=None)
