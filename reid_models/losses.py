"""The losses, in float32. Their mean over workers is the loss of the global batch."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from reid_models.alignment import LOWEST_TEMPERATURE, alignment_loss
from reid_models.batch import Batch
from reid_models.config import Config, Share
from reid_models.distributed import gather
from reid_models.models.base import Outputs
from reid_models.views import UNKNOWN


class LossConfig(Config):
    label_smoothing: Share = 0.1
    mining: Literal["hard", "all"] = "hard"
    margin: NonNegativeFloat = 0.3
    mse_weight: NonNegativeFloat = 1.25
    token_temperature: Annotated[float, Field(ge=LOWEST_TEMPERATURE)] = 0.07  # MTLA's sigma
    contrast_temperature: PositiveFloat = 0.07  # MTLA's upsilon


def compute_losses(outputs: Outputs, batch: Batch, config: LossConfig) -> dict[str, Tensor]:
    """Each term that the outputs call for, and their weighted sum as `total`."""
    losses = {}
    people = gather(batch.people)
    for name, logits in outputs.logits.items():  # MIE equation 5
        losses[name] = F.cross_entropy(
            _wide(logits), batch.people, label_smoothing=config.label_smoothing
        )
    triplet = batch_hard_triplet if config.mining == "hard" else batch_all_triplet
    for name, features in outputs.features.items():
        present = gather(outputs.present[name].long()).bool() if name in outputs.present else None
        losses[name] = triplet(gather(_wide(features)), *pairs(people, present), config.margin)
    if outputs.reconstruction:  # MIE equation 7
        decoded, original = outputs.reconstruction
        losses["mse"] = F.mse_loss(_wide(decoded), _wide(original).detach())
    if outputs.view_logits is not None:
        losses["view"] = F.cross_entropy(
            _wide(outputs.view_logits), batch.views, ignore_index=UNKNOWN, reduction="none"
        ).mean()
    if outputs.tokens:
        appearance, gait = map(_wide, outputs.tokens)
        losses["alignment"] = alignment_loss(
            appearance, gait, people, config.token_temperature, config.contrast_temperature
        )
    weights = {"mse": config.mse_weight}  # MIE equation 8; MTLA equation 25 is the plain sum
    terms = [weights.get(name, 1.0) * value for name, value in losses.items()]
    return {"total": torch.stack(terms).sum(), **losses}


def pairs(people: Tensor, present: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Which pairs are positive and which negative, each (B, B). Absent clips are in neither."""
    same = people[:, None] == people[None, :]
    counts = ~torch.eye(len(people), dtype=torch.bool, device=people.device)
    if present is not None:
        counts &= present[:, None] & present[None, :]
    return same & counts, ~same & counts


def batch_hard_triplet(
    features: Tensor, positive: Tensor, negative: Tensor, margin: float
) -> Tensor:
    """MIE equation 6, averaged over anchors and parts. `features` is (B, parts, D)."""
    distances = _distances(features)
    farthest_positive = distances.masked_fill(~positive, 0).amax(dim=2)
    nearest_negative = distances.masked_fill(~negative, torch.inf).amin(dim=2)
    return F.relu(farthest_positive - nearest_negative + margin).mean()


def batch_all_triplet(
    features: Tensor, positive: Tensor, negative: Tensor, margin: float
) -> Tensor:
    """For each part, the mean of all non-zero triplet terms. `features` is (B, parts, D).

    The negatives that violate a positive are a prefix of the anchor's sorted negatives, so
    running sums replace the B x B x B table of terms.
    """
    distances = _distances(features)
    negatives = distances.masked_fill(~negative, torch.inf).sort(dim=2).values
    limits = distances + margin
    violations = torch.searchsorted(negatives, limits) * positive
    running = F.pad(negatives.masked_fill(negatives.isinf(), 0).cumsum(dim=2), (1, 0))
    sums = (violations * limits - running.gather(2, violations)).sum(dim=(1, 2))
    return (sums / violations.sum(dim=(1, 2)).clamp(min=1)).mean()


def _distances(features: Tensor) -> Tensor:
    """Euclidean, (parts, B, B). Centring keeps a large common offset from eating the digits."""
    centred = (features - features.mean(dim=0)).transpose(0, 1)
    norms = centred.square().sum(dim=2)
    squared = norms[:, :, None] + norms[:, None, :] - 2 * centred @ centred.mT
    return squared.clamp(min=1e-12).sqrt()


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
