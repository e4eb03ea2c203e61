"""The tuned path on a GPU. These need PyTorch alone: no Ray, no MLflow, no model hub."""

import numpy as np
import pytest
import torch

from jobs.events import Report
from jobs.settings_files import BUILT_IN
from jobs.train_loop import training_events
from reid_models.embedder import Embedder
from reid_models.protocols import TestOptions
from tests.reid_models.cases import CASES, CPU, plan_for

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", 0)


@pytest.mark.parametrize("case", CASES)
def test_a_replayed_graph_trains_as_eager_steps_on_the_cpu_do(case, dataset):
    def losses(device):
        plan = plan_for(case, dataset, "optimizer.name=sgd")
        trainer, batches = plan.trainer(plan.initial_model(), device), plan.batches()
        rates = [0, 0, 0, 0, 3e-3, 0, 0]  # one update, after recording, with a rate of its own
        steps = [0, 1, 2, 3, 4, 4, 5]
        return [
            trainer.step(batches.read(step).to(device), rate)["total"].item()
            for step, rate in zip(steps, rates, strict=True)
        ]

    actual, expected = losses(GPU), losses(CPU)
    assert actual == pytest.approx(expected, rel=2e-3)
    assert actual[5] - actual[4] == pytest.approx(expected[5] - expected[4], rel=0.1)


@pytest.mark.parametrize("recipe", BUILT_IN["recipe"])
def test_a_bf16_run_embeds_as_float32_does(recipe, dataset):
    settings = ["train.precision=auto", "train.validation=held-out", "train.checkpoint_every=10"]
    events = list(training_events(plan_for(recipe, dataset, *settings, "train.steps=20"), GPU))
    assert [event.step for event in events if isinstance(event, Report)] == [10, 20]
    model, tracklets = events[-1].model, [dataset.footage(i) for i in dataset.in_splits("test")]

    def embed(device, precision):
        options = TestOptions(flip=True)
        return Embedder(model.network, model.description.reader, options, device, precision)(
            tracklets
        )

    bf16, float32, on_cpu = embed(GPU, "bf16"), embed(GPU, "float32"), embed(CPU, "float32")
    np.testing.assert_allclose(float32, on_cpu, atol=1e-4)
    assert (bf16 * float32).sum(axis=1).min() > 0.99
