"""Within-person whitening: it damps the directions in which one person's clips differ."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Whitening(nn.Module):
    """(B, D) -> (B, D), unit length. It is fitted, not trained, and until then only normalises."""

    centre: Tensor  # (D,)
    directions: Tensor  # (rank, D), orthonormal
    damping: Tensor  # (rank,)
    is_frozen = False

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("directions", torch.zeros(rank, width))
        self.register_buffer("damping", torch.zeros(rank))

    def forward(self, features: Tensor) -> Tensor:
        # What is left is small against what is taken away, so bf16 would drown it.
        with torch.autocast(features.device.type, enabled=False):
            centred = features.to(self.centre.dtype) - self.centre
            return F.normalize(
                centred - (centred @ self.directions.T * self.damping) @ self.directions
            )

    @torch.no_grad()
    def fit(self, features: Tensor, people: Tensor) -> None:
        """Shrinks the `rank` strongest within-person directions to the strength of the next."""
        if self.is_frozen or len(features) < 2 or not len(self.damping):
            return
        features = features.double()
        membership = F.one_hot(people.unique(return_inverse=True)[1]).double()
        deviations = features - (membership / membership.sum(dim=0)) @ (membership.T @ features)
        if len(deviations) > deviations.shape[1]:  # fewer rows, with the same covariance
            deviations = torch.linalg.qr(deviations, mode="r").R
        # Their Gram matrix has the covariance's eigenvalues, and is no larger.
        variances, mixes = (x.flip(-1) for x in torch.linalg.eigh(deviations @ deviations.T))
        measurable = int((variances > 1e-8 * variances[0].clamp(min=1e-12)).sum())
        rank = min(len(self.damping), measurable // 2)  # a few samples give few directions
        self.centre.copy_(features.mean(dim=0))
        self.directions.zero_()[:rank] = (mixes[:, :rank] / variances[:rank].sqrt()).T @ deviations
        self.damping.zero_()[:rank] = 1 - (variances[rank] / variances[:rank]).sqrt()
