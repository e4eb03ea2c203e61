"""Small layers that several models share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_prep.errors import InputError


class Bands(nn.Module):
    """Divides `size` positions into `count` bands, which differ in width by at most one."""

    membership: Tensor  # (count, size)

    def __init__(self, size: int, count: int, key: str) -> None:
        super().__init__()
        if count > size:
            raise InputError(
                f"{key} asks for {count} bands, but that side of the feature map has {size} "
                f"positions. Lower {key}, or raise data.size."
            )
        membership = F.one_hot(torch.arange(size) * count // size).T.float()
        self.register_buffer("membership", membership, persistent=False)

    def pool(self, positions: Tensor) -> Tensor:
        """The mean of each band: (N, C, size) -> (N, count, C)."""
        return (self.membership / self.membership.sum(dim=1, keepdim=True)) @ positions.mT

    def spread(self, bands: Tensor) -> Tensor:
        """Each position takes its band's value: (N, count) -> (N, size)."""
        return bands @ self.membership


class Neck(nn.Module):
    """Batch norm, then a bias-free classifier. The embedding is taken between the two."""

    def __init__(self, width: int, people: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)
        self.norm.bias.requires_grad_(False)
        self.classifier = nn.Linear(width, people, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, width) -> the embedding (B, width) and the logits (B, people)."""
        embedding = self.norm(features.to(self.norm.weight.dtype))
        return embedding, self.classifier(embedding)


def zeroed(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """Makes a new branch start silent, so that pretrained features pass unchanged."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
