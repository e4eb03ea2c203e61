"""One study as it is being run: what was asked for, and where its records go."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from data_prep.errors import InputError
from data_prep.locks import locked
from data_prep.storage import Location, names_in, write_whole
from jobs.console import note
from jobs.divisions import training_data
from jobs.preflight import checked_session
from jobs.run_folder import FREE_KEYS, RunFolder, is_vacant
from jobs.tracking import Run
from jobs.train_setup import Setup
from jobs.tuning.ledger import FILE, Ledger, Trial
from jobs.tuning.study import Study

STATUS = {"finished": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}  # MLflow has no others


@dataclass(frozen=True)
class OpenStudy:
    design: Study
    setup: Setup
    folder: Location
    ledger: Ledger
    run: Run  # the parent of the trials' runs

    def trial_folder(self, trial: Trial) -> RunFolder:
        return RunFolder(self.folder / "trials" / str(trial.number))

    def save(self) -> None:
        self.ledger.save(self.folder)

    def keep(self, name: str, contents: bytes) -> Location:
        """In the study's folder, and in its run."""
        write_whole(self.folder / name, contents)
        self.run.log_file(name, contents)
        return self.folder / name


@contextmanager
def open_study(
    design: Study, setup: Setup, splits: list[int | None], name: str
) -> Iterator[OpenStudy]:
    """A new study, or the one of that name, with Ray running. Its run ends as the block does."""
    refusal = f"The study '{name}' is running in another command."
    with ExitStack() as stack:
        stack.enter_context(setup.data_in_use())
        folder = stack.enter_context(locked(setup.storage / "studies" / name, refusal))
        if FILE not in names_in(folder) and not is_vacant(folder):
            raise InputError(f"{folder} exists and is not a study. Choose another --name.")
        ledger = Ledger.open(folder, _identity(design, setup, splits))
        stack.enter_context(checked_session(setup.needs()))
        tracker = setup.tracker
        if ledger.run_id:
            note(
                f"Going on with the study {name}, in which {len(ledger.ended())} trials have ended."
            )
            run, left_open = tracker.reopen(ledger.run_id)
            ended = {trial.run_id: trial for trial in ledger.ended()}
            for child in left_open:
                end_run(child, ended.get(child.id))
            for trial in ledger.in_state("failed") if design.variants else ():
                trial.state, trial.run_id = "running", ""  # a table needs every cell
        else:
            run = tracker.begin(name, setup.recipe, setup.datasets[0], {"study": name})
        with run:
            ledger.run_id = run.id
            ledger.save(folder)
            yield OpenStudy(design, setup, folder, ledger, run)


def end_run(run: Run, trial: Trial | None) -> None:
    """Without a trial that ended in it, a run was cut short."""
    tags: dict[str, str] = {"trial.state": trial.state if trial else "interrupted"}
    tags |= {"trial.reason": trial.reason[:1000]} if trial and trial.reason else {}
    run.end(STATUS.get(tags["trial.state"], "KILLED"), tags)


def _identity(design: Study, setup: Setup, splits: list[int | None]) -> dict[str, Any]:
    _, divisions = training_data(setup.datasets, setup.protocol, splits[0])
    settings = {k: v for k, v in setup.recipe.flattened().items() if k not in FREE_KEYS}
    return settings | {
        "study": design.model_dump(mode="json", include={"vary", "variants", "objective"}),
        "--data": [dataset.fingerprint for dataset in setup.datasets],
        "--protocol": [division.protocol for division in divisions.values()],
        "--split": splits,
        "--init": setup.parent.weights_sha256 if setup.parent else None,
    }
