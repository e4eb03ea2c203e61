"""The global P x K batch, as a pure function of the seed and the step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from data_prep.dataset import Tracklets, read_each
from data_prep.errors import InputError
from reid_models.augment import DRAWS
from reid_models.batch import Batch, ClipReader, collate
from reid_models.views import view_classes


@dataclass(frozen=True)
class BatchShape:
    people: int
    tracklets: int  # of each person

    @property
    def size(self) -> int:
        return self.people * self.tracklets

    def worker_counts(self) -> list[int]:
        return [count for count in range(1, self.size + 1) if self.size % count == 0]

    def check_workers(self, workers: int) -> None:
        if workers not in (counts := self.worker_counts()):
            raise InputError(
                f"A batch of {self.people} people x {self.tracklets} tracklets does not divide "
                f"among {workers} workers. Use --workers {', '.join(map(str, counts))}, or "
                "change train.batch."
            )


class TrainingBatches:
    """Every worker draws the same global batch, and reads only its own slice of it."""

    def __init__(
        self,
        dataset: Tracklets,
        tracklets: Sequence[int],
        reader: ClipReader,
        shape: BatchShape,
        angles: Sequence[float],
        seed: int,
    ) -> None:
        self.dataset, self.reader, self.shape, self.seed = dataset, reader, shape, seed
        by_person: dict[str, list[int]] = {}
        for tracklet in tracklets:
            by_person.setdefault(dataset.labels[tracklet].person, []).append(tracklet)
        self.by_class = [by_person[person] for person in sorted(by_person)]
        views = view_classes([dataset.labels[tracklet] for tracklet in tracklets], angles)
        self.views = dict(zip(tracklets, views, strict=True))

    def members(self, step: int) -> list[tuple[int, int]]:
        """The class and the tracklet in each slot. A person with too few tracklets repeats them."""
        rng = np.random.default_rng([self.seed, step])
        return [
            (int(person), int(tracklet))
            for person in rng.choice(len(self.by_class), self.shape.people, replace=False)
            for tracklet in np.resize(rng.permutation(self.by_class[person]), self.shape.tracklets)
        ]

    def read(self, step: int, rank: int = 0, workers: int = 1) -> Batch:
        share = self.shape.size // workers
        slots = list(enumerate(self.members(step)))[rank * share : (rank + 1) * share]
        # A last 0 would add nothing to the seed.
        rngs = [np.random.default_rng([self.seed, step, slot + 1]) for slot, _ in slots]
        draws = [rng.random(DRAWS, np.float32) for rng in rngs]
        footage = [self.dataset.footage(tracklet) for _, (_, tracklet) in slots]
        return replace(
            collate(read_each(self.reader.random, footage, rngs)),
            people=torch.tensor([person for _, (person, _) in slots]),
            views=torch.tensor([self.views[tracklet] for _, (_, tracklet) in slots]),
            draws=torch.from_numpy(np.stack(draws)),
        )
