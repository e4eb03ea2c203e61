"""What the commands that train are asked for, opened and checked before any cluster is."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.workers import Device, WorkerCount
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.labels import BENCHMARKS
from data_prep.storage import Location
from jobs.console import note
from jobs.divisions import Data, open_datasets, training_data
from jobs.model_source import FoundModel, load_model
from jobs.preflight import Needs
from jobs.recipe import Recipe, load_recipe
from jobs.tracker_address import tracking_uri
from jobs.train_plan import TrainingPlan, plan_training
from jobs.view_lending import view_lender
from jobs.workspace import check_name, storage_folder
from reid_models.models.backbone import RANDOM
from reid_models.saved_model import MAKERS_TERMS, DataUse

if TYPE_CHECKING:
    from jobs.tracking import Tracker


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    datasets: list[Dataset]
    protocol: str | None
    parent: FoundModel | None
    workers: WorkerCount
    device: Device
    register: str | None
    storage: Location

    @classmethod
    def of(
        cls,
        recipe: str | Path,
        data: Data,
        overrides: Sequence[str],
        protocol: str | None,
        init: str | Path | None,
        workers: WorkerCount,
        device: Device,
        register: str | None,
        storage: str | Path | None,
    ) -> Setup:
        if register is not None:
            check_name("--register", register)
        root = storage_folder(storage)
        parent = load_model(init, root) if init else None
        settings = load_recipe(recipe, overrides, parent.model.description if parent else None)
        datasets = open_datasets(data)
        setup = cls(settings, datasets, protocol, parent, workers, device, register, root)
        if tracking_uri() or not isinstance(root, Path):
            setup.tracker  # noqa: B018 (it may be wrong; our own database can be made later)
        return setup

    @cached_property
    def tracker(self) -> Tracker:
        from jobs.tracking import Tracker

        return Tracker(self.storage)

    def plan(self, recipe: Recipe, split: int | None) -> TrainingPlan:
        shape = recipe.train.batch_shape
        if isinstance(self.workers, tuple):
            fewest, most = self.workers
            if fewest > most:
                raise InputError(f"--workers is FEWEST:MOST. Write {most}:{fewest}.")
            shape.check_workers(
                max((n for n in shape.worker_counts() if fewest <= n <= most), default=most)
            )
        elif self.workers is not None:
            shape.check_workers(self.workers)
        tracklets, divisions = training_data(self.datasets, self.protocol, split)
        source = view_lender(recipe)
        lender = load_model(source, self.storage).model if source and not self.parent else None
        uses = [*map(_use, self.datasets)]
        return plan_training(recipe, tracklets, lender, divisions, self.parent, uses)

    @contextmanager
    def data_in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            for dataset in self.datasets:
                stack.enter_context(dataset.in_use())
            yield

    def needs(self) -> Needs:
        return Needs([each.path for each in self.datasets], [self.storage], tracker=True)


def checked(plan: TrainingPlan) -> TrainingPlan:
    """Fetches the pretrained weights, and refuses sizes that do not fit."""
    plan = plan.self_contained()
    if plan.description.parent:
        note(f"Starting from {plan.description.parent}, with its model and data settings.")
        return plan
    for key, value in plan.recipe.flattened().items():
        if key.endswith("weights") and value == RANDOM:
            note(f"Starting from random weights ({key}={RANDOM}).")
    return plan


def _use(dataset: Dataset) -> DataUse:
    terms, layout = " ".join(dataset.manifest.terms), dataset.manifest.layout
    if not terms and layout in BENCHMARKS:
        terms = f"{MAKERS_TERMS} {layout}. Read them before any use beyond research."
    return DataUse(name=dataset.path.name, fingerprint=dataset.fingerprint, terms=terms or None)
