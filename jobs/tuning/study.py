"""Study files: a recipe, and either the keys to search or the variants to compare."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from data_prep.errors import InputError, suggest
from data_prep.storage import S3, Location
from jobs.console import note
from jobs.recipe import Recipe, Settings, dotted
from jobs.settings_files import BUILT_IN, read_settings
from reid_models.config import Config

MOST_TRIALS = 10_000
LENGTHS = {"train.steps", "train.epochs"}  # setting one unsets the other
NOT_IN_VALIDATION = ("test.", "train.validation", "train.fold")


class Dimension(Config):
    choices: Annotated[list[Any], Field(min_length=1)] | None = None
    range: tuple[float, float] | None = None
    log: bool = False
    when: Settings = Field({})  # for each key a value, or a list of them

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.choices is None) == (self.range is None):
            raise ValueError("give either choices or a range")
        if self.range and not (
            self.range[0] < self.range[1] and (self.range[0] > 0 or not self.log)
        ):
            raise ValueError("a range is [low, high], and above 0 if it is log")
        return self

    def applies(self, settings: Settings) -> bool:
        return all(
            settings.get(key) == wanted
            or (isinstance(wanted, list) and settings.get(key) in wanted)
            for key, wanted in self.when.items()
        )


class Study(Config):
    recipe: str
    settings: Settings = Field({})  # changes to the recipe, for every trial
    vary: dict[str, Dimension] = Field({})
    variants: dict[str, Settings] = Field({})  # by name; the others are held against the first
    objective: Literal["mAP", "rank1"] = "mAP"
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] = 20

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.vary) == bool(self.variants):
            raise ValueError("give either `vary`, to search, or `variants`, to compare")
        return self

    def without(self, fixed: set[str]) -> Study:
        """A key that the command line sets is not searched, and no variant may set it."""
        fixed = fixed | LENGTHS if fixed & LENGTHS else fixed
        for name, changes in self.variants.items():
            for key in sorted(dotted(changes).keys() & {*fixed, "seed"}):
                remedy = "Use --seeds." if key == "seed" else "Leave it out of the command line."
                raise InputError(f"The variant '{name}' sets {key}, and so do all trials. {remedy}")
        vary = {key: dimension for key, dimension in self.vary.items() if key not in fixed}
        if self.vary and not vary:
            raise InputError("The command line fixes every key that the study varies. Free one.")
        return self.model_copy(update={"vary": vary})

    def with_settings(self, overrides: Sequence[str]) -> list[str]:
        """The study's changes to its recipe, and then these."""
        return [*(f"{key}={json.dumps(each)}" for key, each in self.settings.items()), *overrides]

    def check_search(self, base: Recipe) -> None:
        """Refuses a key that is mistaken, and says which can never take effect."""
        if base.train.validation == "none":
            raise InputError(
                "A search is judged on validation people. Unset train.validation=none."
            )
        settled = base.flattened().keys() - self.vary.keys()
        for key, dimension in self.vary.items():
            reached = (k for value in dimension.choices or [0] for k in dotted({key: value}))
            if any(each.startswith(NOT_IN_VALIDATION) for each in reached):
                raise InputError(
                    f"Varying {key} would change the measure and not the model. Remove it from "
                    "the study."
                )
            for condition in sorted(dimension.when.keys() - settled):
                raise InputError(
                    f"The study varies {key} depending on '{condition}', which is no key of the "
                    "recipe, or is varied further down. Correct it, or move it up."
                )
            _check_some_value_is_valid(base, key, dimension)
            settled.add(key)
        idle = [key for key, each in self.vary.items() if not self._may_apply(each, base)]
        if len(idle) == len(self.vary):
            raise InputError("The study can vary nothing, since the recipe meets no key's `when`.")
        for key in idle:
            note(f"{key} is not varied, since the recipe does not meet its `when`.")

    def _may_apply(self, dimension: Dimension, base: Recipe) -> bool:
        """Whether the recipe meets those of its conditions that no trial can change."""
        fixed = {k: v for k, v in dimension.when.items() if not k.startswith(tuple(self.vary))}
        return dimension.model_copy(update={"when": fixed}).applies(base.flattened())


def load_study(name: str | Path) -> Study:
    """A built-in name or a YAML file, which may extend another."""
    try:
        return Study.model_validate(_read(str(name), Path(), ()))
    except ValidationError as error:
        first = error.errors()[0]
        where = ": ".join(map(str, first["loc"])) or "the top"
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            known = (Study if len(first["loc"]) == 1 else Dimension).model_fields
            problem = f"there is no such key. {suggest(str(first['loc'][-1]), known).rstrip('.')}"
        raise InputError(f"The study {name} is not valid at {where}: {problem}") from error


def _read(name: str, folder: Location, extended_by: tuple[Location, ...]) -> Settings:
    path, own = read_settings("study", name, folder)
    if not isinstance(own, dict) or path in extended_by:
        raise InputError(f"{path} is not a study, or extends itself. Begin with 'recipe: mie'.")
    if "recipe" in own and (recipe := str(own["recipe"])) not in BUILT_IN["recipe"]:
        own["recipe"] = recipe if recipe.startswith(("~", S3)) else str(path.parent / recipe)
    if isinstance(own.get("variants"), dict):
        own["variants"] = {str(label): each or {} for label, each in own["variants"].items()}
    parent = own.pop("extends", None)
    base = _read(str(parent), path.parent, (*extended_by, path)) if parent else {}
    for section in ("settings", "vary"):  # key by key; null removes one from `vary`
        if isinstance(own.get(section), dict):
            merged = base.get(section, {}) | own[section]
            own[section] = {k: v for k, v in merged.items() if v is not None or section != "vary"}
    return base | own


def _check_some_value_is_valid(base: Recipe, key: str, dimension: Dimension) -> None:
    errors = []
    for value in dimension.choices or dimension.range or ():
        for pick in (
            lambda wanted: wanted,
            lambda wanted: wanted[0] if isinstance(wanted, list) else wanted,
        ):
            try:
                base.changed(
                    {k: pick(wanted) for k, wanted in dimension.when.items()} | {key: value}
                )
            except InputError as error:
                errors.append(error)
            else:
                return
    raise InputError(f"No value that the study gives {key} is valid. {errors[-1]}")
