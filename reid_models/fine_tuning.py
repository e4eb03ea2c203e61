"""Starting from another model's weights, and holding layers still."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn

from data_prep.errors import InputError, suggest
from reid_models.models.whitening import Whitening


def inherit(network: nn.Module, parent: Mapping[str, Tensor], same_views: bool) -> None:
    """Loads every weight but the classifiers, whose classes were the parent's people or views."""
    state = network.state_dict()

    def is_kept(name: str) -> bool:
        if name.startswith("whitenings."):  # fitted anew unless frozen, so any size will do
            return all(
                parent[n].shape == state[n].shape
                for n in state
                if n.startswith("whitenings.") and n in parent
            )
        if name.startswith("neck.") and name not in parent:  # a frozen backbone had no use for one
            return False
        return "classifier" not in name or (same_views and name.startswith("view_estimator."))

    own = {name: value for name, value in state.items() if is_kept(name)}
    for name, value in own.items():
        if name not in parent or parent[name].shape != value.shape:
            raise InputError(
                f"The model given as --init has no weights that fit {name}. Leave the model's "
                "shape, and any data size that it depends on, as they were."
            )
    network.load_state_dict({name: parent[name] for name in own}, strict=False)


def freeze(network: nn.Module, patterns: Sequence[str]) -> None:
    """Stops the learning of the layers whose names fit a pattern, batch statistics included."""
    layers = {name: layer for name, layer in network.named_modules() if name}
    for pattern in patterns:
        if not (found := [layer for name, layer in layers.items() if fnmatchcase(name, pattern)]):
            outer = [name for name in layers if name.count(".") < 3]
            raise InputError(
                f"train.freeze names '{pattern}', which is no layer. {suggest(pattern, outer)}"
            )
        for inner in (inner for layer in found for inner in layer.requires_grad_(False).modules()):
            if getattr(inner, "track_running_stats", False):
                inner.register_forward_pre_hook(_use_stored_statistics)
            elif isinstance(inner, Whitening):
                if len(inner.damping) and not inner.centre.any():
                    raise InputError(
                        "train.freeze names a whitening that was never fitted. It takes a parent "
                        "with the same model.whitening_rank."
                    )
                inner.is_frozen = True
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise InputError("train.freeze leaves nothing to train. Name fewer layers.")


def _use_stored_statistics(norm: nn.Module, _: object) -> None:
    norm.training = False  # before each call, since `train()` on the whole model turns it on again
