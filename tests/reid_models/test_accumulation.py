"""`train.accumulate` changes the memory, not the result."""

import pytest
import torch

from tests.benchmarks.gpu_memory import TensorMemory
from tests.reid_models.cases import CASES, plan_for, trainer_and_batches
from tests.reid_models.test_two_workers import assert_the_whole_batch_agrees, three_steps

FROZEN_NORMS = "appearance train.freeze=['*.bn?']"


@pytest.mark.parametrize("case", [*CASES, FROZEN_NORMS])
def test_uneven_pieces_give_the_whole_batchs_gradients_and_statistics(case, dataset):
    result = three_steps(case, dataset, torch.float64, pieces=3)
    assert_the_whole_batch_agrees(case, dataset, result)


def test_there_may_be_more_pieces_than_clips(dataset):
    result = three_steps("mtla", dataset, torch.float64, pieces=100)
    assert_the_whole_batch_agrees("mtla", dataset, result)


@pytest.mark.parametrize(
    ("case", "share"),
    [
        ("gaitset data.silhouettes=8", 0.5),
        ("mtla", 0.5),
        ("fusion augment.colour=0 model.stage=-1", 0.5),
        ("appearance model.backbone=resnet50", 0.6),
        ("mie model.backbone=resnet26", 0.8),
    ],
)
def test_the_peak_of_memory_falls(case, share, dataset):
    def peak(pieces):
        plan = plan_for(case, dataset, f"train.accumulate={pieces}", "data.tracklet_length=8")
        trainer, batches = trainer_and_batches(plan)
        with TensorMemory() as memory:
            trainer.step(batches.read(0), 1e-3)
        return memory.peak

    assert peak(8) < share * peak(1)


@pytest.mark.parametrize("recipe", ["mie", "mtla", "fusion"])
def test_it_runs_in_bf16_and_leaves_the_model_as_it_was(recipe, dataset):
    def loss_after_a_step(pieces):
        plan = plan_for(recipe, dataset, f"train.accumulate={pieces}", "train.precision=bf16")
        trainer, batches = trainer_and_batches(plan)
        losses = [trainer.step(batches.read(0), 1e-4)["total"] for _ in range(2)]
        assert not any("forward" in vars(module) for module in trainer.model.modules())
        return float(losses[1])

    assert loss_after_a_step(2) == pytest.approx(loss_after_a_step(1), rel=0.05)
