"""Which trial comes next. Whatever cannot be trained is refused here, before it gets a worker."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from data_prep.errors import InputError
from jobs.console import note
from jobs.recipe import Recipe, Settings
from jobs.selection import seen_test_people
from jobs.train_plan import TrainingPlan
from jobs.train_setup import Setup, checked
from jobs.tuning.ledger import Ledger, Refusal, Trial
from jobs.tuning.sampler import Sampler
from jobs.tuning.study import Study
from reid_models.protocols import refuse_seen_people

type Proposal = tuple[Trial, TrainingPlan]


class Search:
    def __init__(self, study: Study, setup: Setup, split: int | None) -> None:
        study.check_search(setup.recipe)
        self.setup, self.split, self.sampler = setup, split, Sampler(study, setup.recipe)
        self.base = checked(setup.plan(setup.recipe, split))

    def again(self, trial: Trial) -> TrainingPlan:
        return self._plan(self.setup.recipe.changed(trial.params))

    def next(self, ledger: Ledger) -> Proposal | None:
        """None once nothing new and valid can be drawn."""
        if not ledger.trials:
            return Trial(number=0, params=self.sampler.untuned()), self.base
        tried = [self.setup.recipe.changed(trial.params) for trial in ledger.trials]
        for params in self.sampler.draws(ledger):
            if any(params == refusal.params for refusal in ledger.refused):
                continue
            try:
                if (recipe := self.setup.recipe.changed(params)) not in tried:
                    return Trial(number=len(ledger.trials), params=params), self._plan(recipe)
            except InputError as error:
                ledger.refused.append(Refusal(params=params, reason=str(error)))
                note(f"Not trying {described(params)}: {error}")
        return None

    def _plan(self, recipe: Recipe) -> TrainingPlan:
        """On the untuned recipe's validation tracklets, whatever this one would screen out."""
        plan, shared = self.setup.plan(recipe, self.split), self.base.validation
        needed = recipe.model.inputs.required_columns
        if (
            plan.description.validated_on.keys() != self.base.description.validated_on.keys()
            or not all(plan.dataset.has(i, column) for i in shared for column in needed)
        ):
            raise InputError("It cannot be validated on the same tracklets as the other trials.")
        return replace(plan.self_contained(), validation=shared)


class Grid:
    def __init__(
        self, study: Study, setup: Setup, splits: Sequence[int | None], seeds: int
    ) -> None:
        self.setup = setup
        first = setup.recipe.seed
        self.cells = [
            Trial(number=0, params=study.variants[variant], variant=variant, seed=seed, split=split)
            for seed, split, variant in product(range(first, first + seeds), splits, study.variants)
        ]
        for cell in self.cells[: len(study.variants)]:
            try:
                self.again(cell).initial_model()
            except InputError as error:
                raise InputError(
                    f"The variant '{cell.variant}' cannot be trained. {error}"
                ) from error

    def again(self, trial: Trial) -> TrainingPlan:
        plan = self.setup.plan(
            self.setup.recipe.changed(trial.params | {"seed": trial.seed}), trial.split
        )
        refuse_seen_people(seen_test_people(plan.dataset, plan.description))
        return plan

    def next(self, ledger: Ledger) -> Proposal | None:
        done = {(trial.variant, trial.seed, trial.split) for trial in ledger.trials}
        for cell in self.cells:
            if (cell.variant, cell.seed, cell.split) not in done:
                return cell.model_copy(
                    update={"number": len(ledger.trials)}, deep=True
                ), self.again(cell)
        return None


def described(params: Settings) -> str:
    return " ".join(f"{key}={value}".replace(" ", "") for key, value in params.items())
