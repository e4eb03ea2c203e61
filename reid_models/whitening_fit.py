"""Fitting a model's whitenings to the training people, as its weights stand."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from reid_models.augment import AugmentConfig, augment
from reid_models.batch import Batch
from reid_models.cpu_kernels import cpu_kernels
from reid_models.distributed import gather


@torch.no_grad()
def fit_whitenings(
    network: nn.Module,
    batches: Iterable[Batch],
    augmentation: AugmentConfig,
    autocast: torch.autocast,
) -> None:
    """`network.whitenings` holds one for each of its features. All workers get the same fit."""
    whitenings: Any = network.whitenings
    seen: dict[str, list[tuple[torch.Tensor, torch.Tensor]]] = {name: [] for name in whitenings}
    network.eval()
    for batch in batches:
        with autocast, cpu_kernels(batch.people.device):
            outputs = network(augment(batch.as_floats(), augmentation))
        people = gather(batch.people)
        for name, samples in seen.items():
            present = outputs.present.get(name, torch.ones_like(batch.people, dtype=torch.bool))
            features = gather(outputs.features[name].flatten(1))
            kept = gather(present.long()).bool()
            samples.append((features[kept], people[kept]))
    network.train()
    for name, samples in seen.items():
        whitenings[name].fit(*map(torch.cat, zip(*samples, strict=True)))
