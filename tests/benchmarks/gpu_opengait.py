"""A step of OpenGait's GaitSet and triplet loss, from the user's checkout. Needs einops."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
import yaml


def opengait_step(checkout, recipe, batch):
    """At the recipe's size, with OpenGait's own optimiser and, on a GPU, its float16."""
    gaitset, triplet = _import_alone(Path(checkout, "opengait"))
    settings = yaml.safe_load(Path(checkout, "configs/gaitset/gaitset.yaml").read_text())
    shape, sgd, channels = settings["model_cfg"], settings["optimizer_cfg"], recipe.model.channels
    shape["in_channels"] = [1, *channels]
    shape["SeparateFCs"].update(in_channels=channels[-1], out_channels=recipe.model.strip_width)
    model, device = gaitset.GaitSet(), batch.people.device
    model.build_network(shape)
    del sgd["solver"]
    optimizer = torch.optim.SGD(model.to(device).parameters(), **sgd)
    loss, float16 = triplet.TripletLoss(recipe.loss.margin), device.type == "cuda"
    scaler = torch.amp.GradScaler(device.type, enabled=float16)
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True  # its best settings
    inputs = [batch.as_floats().silhouettes[:, :, 0]], batch.people, None, None, None

    def step():
        with torch.autocast(device.type, torch.float16, enabled=float16):
            features = model(inputs)["training_feat"]["triplet"]
        value, _ = loss.forward.__wrapped__(loss, **features)  # the wrapper needs a process group
        optimizer.zero_grad()
        scaler.scale(value.mean()).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def _import_alone(source):
    """Its packages import every model, and its base class builds loaders, so both are left out."""
    for name in ("modeling", "modeling.models", "modeling.losses", "utils"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(source.joinpath(*name.split(".")))]
    sys.modules["utils"] = import_module("utils.common")
    sys.modules["modeling.base_model"] = ModuleType("modeling.base_model")
    sys.modules["modeling.base_model"].BaseModel = torch.nn.Module
    return import_module("modeling.models.gaitset"), import_module("modeling.losses.triplet")
