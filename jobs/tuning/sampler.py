"""Optuna's view of a search. It is rebuilt from the ledger each time, so resuming is exact."""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from data_prep.errors import InputError
from jobs.recipe import Recipe, Settings
from jobs.tuning.ledger import Ledger
from jobs.tuning.study import Dimension, Study

RANDOM_TRIALS = 5  # before the sampler begins to follow the scores
GUIDED_DRAWS, RANDOM_DRAWS = 10, 300  # for one trial, until one is new and valid
DIGITS = 3


class Sampler:
    def __init__(self, study: Study, base: Recipe) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.vary, self.base, self.seed = study.vary, base.flattened(), base.seed
        self.spaces = {key: _space(base, key, each) for key, each in study.vary.items()}

    def untuned(self) -> Settings:
        return {
            key: self.base[key]
            for key, dimension in self.vary.items()
            if key in self.base and dimension.applies(self.base)
        }

    def draws(self, ledger: Ledger) -> Iterator[Settings]:
        """Candidates for the next trial, the most promising first."""
        seed = (self.seed + 7919 * len(ledger.trials)) % 2**32
        guided = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        for sampler, count in (
            (guided, GUIDED_DRAWS),
            (optuna.samplers.RandomSampler(seed), RANDOM_DRAWS),
        ):
            history = self._history(ledger, sampler, with_failures=True)
            for _ in range(count):
                yield self._draw(history.ask())

    def importance(self, ledger: Ledger) -> dict[str, float]:
        """fANOVA's share for each key without a condition. Empty with too few trials to tell."""
        keys = [key for key, dimension in self.vary.items() if not dimension.when]
        history = self._history(ledger, None, with_failures=False)
        if not keys or len({t.value for t in history.trials if t.params.keys() >= {*keys}}) < 3:
            return {}
        # Optuna's default, PED-ANOVA, overlooks a decisive choice in studies of tens of trials.
        with warnings.catch_warnings(action="ignore"):
            fanova = optuna.importance.FanovaImportanceEvaluator(seed=0)
            return optuna.importance.get_param_importances(history, evaluator=fanova, params=keys)

    def _draw(self, trial: optuna.Trial) -> Settings:
        params: Settings = {}
        for key, space in self.spaces.items():
            if not self.vary[key].applies(self.base | params):
                continue
            if isinstance(space, CategoricalDistribution):
                params[key] = json.loads(str(trial.suggest_categorical(key, space.choices)))
            elif isinstance(space, IntDistribution):
                params[key] = trial.suggest_int(key, space.low, space.high, log=space.log)
            elif isinstance(space, FloatDistribution):
                value = trial.suggest_float(key, space.low, space.high, log=space.log)
                params[key] = min(max(float(f"{value:.{DIGITS}g}"), space.low), space.high)
        return params

    def _history(
        self, ledger: Ledger, sampler: optuna.samplers.BaseSampler | None, with_failures: bool
    ) -> optuna.Study:
        """A pruned trial counts with its best score so far, and a failed one as the worst."""
        history = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in ledger.in_state("finished", "pruned", *["failed"] * with_failures):
            known: Settings = {}
            for key, value in trial.params.items():
                space = self.spaces[key]
                if isinstance(space, CategoricalDistribution):
                    known |= {key: json.dumps(value)} if json.dumps(value) in space.choices else {}
                elif isinstance(space, IntDistribution | FloatDistribution) and value is not None:
                    known |= {key: value} if space.low <= value <= space.high else {}
            score = 0.0 if trial.state == "failed" else trial.score
            spaces = {key: self.spaces[key] for key in known}
            history.add_trial(optuna.create_trial(params=known, distributions=spaces, value=score))
        return history


def _space(base: Recipe, key: str, dimension: Dimension) -> BaseDistribution:
    """Choices go as JSON, since Optuna takes no lists. A range is whole if its key is."""
    if not dimension.range:
        return CategoricalDistribution([json.dumps(each) for each in dimension.choices or ()])
    low, high = dimension.range
    is_whole = low.is_integer() and high.is_integer()
    with suppress(InputError):
        is_whole &= not isinstance(base.changed({key: high}).flattened()[key], float)
    if is_whole:
        return IntDistribution(int(low), int(high), log=dimension.log)
    return FloatDistribution(low, high, log=dimension.log)
