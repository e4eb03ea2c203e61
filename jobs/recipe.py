"""Recipes: typed settings, read from YAML files that may extend each other, then from KEY=VALUE."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from data_prep.errors import InputError, suggest
from data_prep.storage import Location
from jobs.settings_files import BUILT_IN, parse_yaml, read_settings
from reid_models.augment import AugmentConfig
from reid_models.batch import DataConfig
from reid_models.config import Config
from reid_models.losses import LossConfig
from reid_models.models import MODELS, AnyModelConfig
from reid_models.optimizer import OptimizerConfig
from reid_models.precision import Precision
from reid_models.protocols import TestOptions
from reid_models.sampling import BatchShape
from reid_models.saved_model import Description

type Settings = dict[str, Any]
Several = Annotated[int, Field(ge=2, le=1024)]

LONGEST_KEY = 200  # with its sections


class TrainConfig(Config):
    epochs: PositiveInt | None = None  # an epoch is ceil(training tracklets / batch) steps
    steps: PositiveInt | None = None
    batch: tuple[Several, Several] = (8, 4)  # people, and tracklets of each
    accumulate: PositiveInt = 1  # pieces of a worker's share; less memory, the same gradients
    validation: Literal["held-out", "none"] = "held-out"
    folds: Several = 5  # without a `val` split, one of this many parts of the people is held out
    fold: NonNegativeInt = 0
    checkpoint_every: PositiveInt | None = None  # steps; by default a tenth of the run
    checkpoint_minutes: PositiveFloat = 10  # the longest time between two
    precision: Precision = "auto"
    cuda_graph: bool = True  # with one GPU worker
    freeze: tuple[str, ...] = ()  # layers, by name or pattern
    whitening_batches: Annotated[int, Field(ge=1, le=256)] = 32  # for a model that whitens

    @property
    def batch_shape(self) -> BatchShape:
        return BatchShape(*self.batch)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("set one of train.epochs and train.steps")
        if self.fold >= self.folds:
            raise ValueError(f"train.fold counts from 0 and must be under {self.folds}")
        return self


class Recipe(Config):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    model: AnyModelConfig
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig
    test: TestOptions = TestOptions()

    def as_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False)

    def flattened(self) -> Settings:
        return dotted(self.model_dump(mode="json"))

    def changed(self, changes: Settings) -> Recipe:
        """`changes` has dotted keys or sections."""
        return _validated(_merged(self.model_dump(mode="json"), _nested(changes)))


def load_recipe(
    recipe: str | Path, overrides: Sequence[str] = (), parent: Description | None = None
) -> Recipe:
    """`recipe` is a built-in name or a YAML file. An override is `KEY=VALUE`, the value in YAML.

    A `parent` to fine-tune takes the place of a built-in recipe's sections `model` and `data`.
    """
    inherited = parent.model_dump(mode="json", include={"model", "data"}) if parent else {}
    settings = _read(str(recipe), Path(), (), inherited)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise InputError(f"'{override}' is not KEY=VALUE. Write, for example, train.steps=100.")
        settings = _merged(settings, _nested({key: parse_yaml(text, override)}))
    return _validated(settings)


def _validated(settings: Settings) -> Recipe:
    _check_keys(settings)
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise InputError("\n".join(map(_explain, error.errors()))) from error


def _read(
    name: str, folder: Location, extended_by: tuple[Location, ...], inherited: Settings
) -> Settings:
    path, settings = read_settings("recipe", name, folder)
    if path in extended_by:
        raise InputError(f"{path} extends itself. Remove one 'extends'.")
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a recipe. Begin one with a line such as 'extends: mie'.")
    parent = settings.pop("extends", None)
    base = _read(str(parent), path.parent, (*extended_by, path), inherited) if parent else inherited
    # A section whose keys are all commented out reads as null.
    own = {k: v for k, v in settings.items() if v is not None or k not in Recipe.model_fields}
    settings = _merged(base, _nested(own))
    if inherited and (kind := dotted(settings)["model.name"]) != inherited["model"]["name"]:
        raise InputError(
            f"The recipe {name} is for {kind}, and --init names a {inherited['model']['name']} "
            "model. Use a recipe for that."
        )
    return settings | inherited if name in BUILT_IN["recipe"] else settings


def dotted(settings: Settings) -> Settings:
    return dict(_leaves(settings))


def _leaves(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if len(f"{prefix}{key}") > LONGEST_KEY:
            raise InputError(f"The key {prefix}{key!s:.40}... is over {LONGEST_KEY} characters.")
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nested(settings: Settings) -> Settings:
    """Opens dotted keys into sections."""
    result: Settings = {}
    for key, value in _leaves(settings):
        for part in reversed(key.split(".")):
            value = {part: value}
        result = _overlaid(result, value)
    return result


def _overlaid(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _overlaid(base.get(key), value) for key, value in change.items()}


def _merged(base: Settings, change: Settings) -> Settings:
    """Also drops what the change makes meaningless: another model's keys, the other length."""
    old, new = dotted(base), dotted(change)
    if "model" in new:
        raise InputError(f"'model' is a section of the recipe. Write model.name={new['model']}.")
    if new.get("model.name", old.get("model.name")) != old.get("model.name"):
        old = {key: value for key, value in old.items() if not key.startswith("model.")}
    if new.get("train.steps") is not None or new.get("train.epochs") is not None:
        old = {
            key: value for key, value in old.items() if key not in ("train.steps", "train.epochs")
        }
    return _overlaid(_nested(old), change)


def _check_keys(settings: Settings) -> None:
    given = dotted(settings)
    name = str(given.get("model.name"))
    known = [key for key in _keys(Recipe) if not key.startswith("model.")] + ["extends"]
    for model in [MODELS[name]] if name in MODELS else MODELS.values():
        known += _keys(model, "model.")
    for key in given:
        if key not in known or key == "extends":
            same_ending = [other for other in known if other.endswith(f".{key.split('.')[-1]}")]
            nearest = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise InputError(f"The recipe has no key '{key}'. Did you mean '{nearest[0]}'?")
    if name not in MODELS:
        raise InputError(f"The recipe's model.name is {name}. {suggest(name, MODELS)}")


def _keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _keys(kind, f"{prefix}{name}.")


def _explain(error: Any) -> str:
    path = list(error["loc"])
    if path[0] == "model":
        del path[1:2]  # pydantic inserts the model's name
    key = ".".join(part for part in path if isinstance(part, str))
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "tuple_type" or (error["type"] == "missing" and isinstance(path[-1], int)):
        problem += f". Write all its values in brackets, as '{key}=[A,B]'"
    value = "" if isinstance(error["input"], dict) else f" = {error['input']!r}"
    return f"The recipe's {key}{value} is not valid: {problem[0].lower()}{problem[1:]}."
