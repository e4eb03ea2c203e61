"""From footage to unit-length embeddings, a bounded number of clips at a time."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from data_prep.dataset import read_each
from data_prep.footage import Footage
from reid_models.batch import Batch, ClipReader, collate
from reid_models.cpu_kernels import cpu_kernels
from reid_models.inference import for_inference
from reid_models.precision import Precision, place, uses_bf16
from reid_models.prefetch import prefetch
from reid_models.protocols import TestOptions

CLIPS_AT_ONCE = {"cpu": 8, "cuda": 32}


class Embedder:
    """On a CPU it works on a copy of the network, so make a new one after changing weights."""

    def __init__(
        self,
        network: nn.Module,
        reader: ClipReader,
        options: TestOptions,
        device: torch.device,
        precision: Precision,
        may_fork: bool = True,
    ) -> None:
        self.may_fork = may_fork
        self.network, self.reader, self.options, self.device = network, reader, options, device
        self.autocast = place(network, device, precision)
        if device.type == "cpu":
            self.network = for_inference(network, uses_bf16(precision, device))

    def __call__(
        self, tracklets: Sequence[Footage], advance: Callable[[int], object] = lambda count: None
    ) -> NDArray[np.float32]:
        """(tracklets, D). `advance` hears how many tracklets each batch finished."""
        counts = [self.reader.clips_to_cover(t) if self.options.all_clips else 1 for t in tracklets]
        clips = [(i, number) for i, count in enumerate(counts) for number in range(count)]
        size = CLIPS_AT_ONCE[self.device.type]
        tasks = [clips[start : start + size] for start in range(0, len(clips), size)]

        def read(task: list[tuple[int, int]]) -> Batch:
            footage, numbers, totals = zip(
                *((tracklets[i], n, counts[i]) for i, n in task), strict=True
            )
            return collate(read_each(self.reader.fixed, footage, numbers, totals))

        sums = torch.zeros(len(tracklets), 0)
        was_training = self.network.training
        self.network.eval()
        with closing(prefetch(read, tasks, self.device, self.may_fork)) as batches:
            for task, batch in zip(tasks, batches, strict=True):
                embeddings = self._embed(batch).cpu()
                if not sums.numel():
                    sums = torch.zeros(len(tracklets), embeddings.shape[1])
                sums.index_add_(0, torch.tensor([i for i, _ in task]), embeddings)
                advance(sum(number == counts[i] - 1 for i, number in task))
        self.network.train(was_training)
        return F.normalize(sums, dim=1, out=sums).numpy()

    @torch.no_grad()
    def _embed(self, batch: Batch) -> torch.Tensor:
        with self.autocast, cpu_kernels(self.device):
            return embed_views(self.network, batch, self.options.flip)


def embed_views(network: nn.Module, batch: Batch, flip: bool) -> torch.Tensor:
    """Each clip's unit-length embedding, plus its mirror image's if `flip`."""
    views = [batch.as_floats()]
    if flip:
        mirrored = {name: each.flip(-1) for name, each in views[0].images().items()}
        views.append(replace(views[0], **mirrored))
    return F.normalize(torch.stack([network(view).embedding for view in views]).float(), dim=2).sum(
        dim=0
    )
