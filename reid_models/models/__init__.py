"""The registry of models. A recipe picks one by `model.name`."""

from typing import Annotated, get_args

from pydantic import Field

from reid_models.models.appearance import AppearanceConfig
from reid_models.models.fusion import FusionConfig
from reid_models.models.gaitset import GaitSetConfig
from reid_models.models.mie import MieConfig
from reid_models.models.mtla import MtlaConfig

_Configs = AppearanceConfig | FusionConfig | GaitSetConfig | MieConfig | MtlaConfig

AnyModelConfig = Annotated[_Configs, Field(discriminator="name")]
MODELS = {config.model_fields["name"].default: config for config in get_args(_Configs)}
