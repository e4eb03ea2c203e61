"""Networks from timm, with their own input normalisation."""

from pathlib import Path
from typing import Annotated, Any

import timm
import torch
from pydantic import AfterValidator
from torch import Tensor, nn

from data_prep.errors import InputError, first_line, suggest
from data_prep.images import Size
from reid_models.models.base import ClipByClip

HUB, RANDOM = "hub", "random"


def _absolute(weights: str) -> str:
    if weights in (HUB, RANDOM):
        return weights
    if not weights.endswith(".safetensors"):
        raise ValueError(f"should be '{HUB}', '{RANDOM}' or a .safetensors file")
    return str(Path(weights).expanduser().absolute())


Weights = Annotated[str, AfterValidator(_absolute)]


class WeightsUnavailable(InputError):
    """Pretrained weights were asked for and cannot be had."""


class Pretrained(nn.Module):
    """A timm network, as `network`, and the statistics of the images it was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, weights: str, size: Size, load: bool) -> None:
        super().__init__()
        self.network = _create(name, weights if load else RANDOM, size)
        for statistic in ("mean", "std"):
            values = self.network.pretrained_cfg[statistic]
            self.register_buffer(statistic, torch.tensor(values).view(-1, 1, 1))

    def normalise(self, images: Tensor) -> Tensor:
        """(N, 3 or 1, H, W) from 0 to 1 -> (N, 3, H, W), channels last."""
        # Whole rows at a time, since a CPU cannot vectorise over three channels.
        rows = images.expand(-1, 3, -1, -1).movedim(1, -1).flatten(2)
        mean, std = (each.flatten().repeat(images.shape[-1]) for each in (self.mean, self.std))
        return (rows - mean).div_(std).unflatten(2, (-1, 3)).movedim(-1, 1)


class Backbone(Pretrained, ClipByClip):
    """Any CNN or vision transformer, as a map of features: (N, 3, H, W) -> (N, C, h, w).

    `stage` picks the stage or block whose output is taken, and later ones are removed.
    """

    @torch.enable_grad()
    def __init__(self, name: str, weights: str, size: Size, load: bool, stage: int = -1) -> None:
        super().__init__(name, weights, size, load)
        if not hasattr(self.network, "forward_intermediates"):
            raise InputError(f"timm gives no feature maps for '{name}'. Choose another backbone.")
        try:
            self.stage = self.network.prune_intermediate_layers([stage], prune_head=True)
            self.eval()
            probe = self(torch.zeros(1, 3, *size))
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"The backbone '{name}' cannot run to stage {stage} at {size[0]}x{size[1]}: "
                f"{error}. Change data.size or the model's settings."
            ) from error
        self.train()
        self.channels, self.height, self.width = probe.shape[1:]
        # Some networks keep layers that only their classifier used. DDP must not wait for them.
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(probe.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.network.forward_intermediates(
            self.normalise(images), self.stage, norm=True, stop_early=True, intermediates_only=True
        )
        return maps[0]


def _create(name: str, weights: str, size: Size) -> Any:
    if ":" in name or not timm.is_model(name):
        nearest = suggest(name, timm.list_models())
        hint = nearest if nearest.startswith("Did") else "timm.list_models() names them."
        raise InputError(f"timm has no backbone '{name}'. {hint}")
    try:
        known = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tagged = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no weights '{name}'. {suggest(name, tagged)}") from error
    options: dict[str, Any] = {"num_classes": 0}
    if known and known.fixed_input_size:
        options["img_size"] = size
    if weights not in (HUB, RANDOM):
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}
    try:
        return timm.create_model(name, pretrained=weights != RANDOM, **options)
    except Exception as error:  # the hub, its HTTP client and safetensors each have their own
        if weights == RANDOM or isinstance(error, AssertionError):
            raise InputError(
                f"timm cannot build '{name}' at {size[0]}x{size[1]}: {first_line(error)}. "
                "Change data.size or the backbone."
            ) from error
        source = "the Hugging Face hub" if weights == HUB else weights
        raise WeightsUnavailable(
            f"The weights of '{name}' could not be loaded from {source}: {first_line(error)}\n"
            "Connect to the hub, or load a file (model.weights=FILE.safetensors), or start from "
            "nothing (model.weights=random). MIE's view estimator has its own key, "
            "model.view_estimator.weights."
        ) from error
