"""What must hold for every recipe and ablation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from jobs.recipe import load_recipe
from jobs.settings_files import BUILT_IN
from jobs.train_loop import training_events
from jobs.train_plan import plan_training
from reid_models.embedder import Embedder
from reid_models.models import MODELS
from reid_models.models.mie_attention import BandAttention
from reid_models.protocols import TestOptions
from reid_models.saved_model import SavedModel
from tests.reid_models.cases import CASES, CPU, plan_for, trainer_and_batches


def test_every_model_has_a_recipe_and_a_small_one():
    assert {name: load_recipe(name).model.name for name in BUILT_IN["recipe"]} == {
        name + size: name for name in MODELS for size in ("", "-small")
    }


@pytest.mark.parametrize("case", CASES)
def test_it_overfits_a_tiny_set(case, dataset):
    still = [f"augment.{key}=0" for key in ("flip", "crop", "erase", "colour", "drop_masks")]
    fast = ["optimizer.name=adam", "optimizer.backbone_lr_scale=1", "loss.label_smoothing=0"]
    plan = plan_for(case, dataset, *still, *fast)
    network = plan.initial_model()
    trainer, batches = trainer_and_batches(plan, network=network)
    batch = replace(batches.read(0), people=torch.arange(8) % 4)  # pairs of strangers
    same = batch.people[:, None] == batch.people[None, :]

    def is_learned():
        with torch.no_grad():
            outputs = network(batch.as_floats())
        classified = all((x.argmax(dim=1) == batch.people).all() for x in outputs.logits.values())
        distances = [torch.cdist(x.flatten(1), x.flatten(1)) for x in outputs.features.values()]
        return classified and all(
            (d.masked_fill(~same, 0).amax(dim=1) < d.masked_fill(same, torch.inf).amin(dim=1)).all()
            for d in distances
        )

    assert not is_learned()
    for _ in range(200):
        for _ in range(5):
            trainer.step(batch, 5e-4)
        if is_learned():
            return
    pytest.fail("the labels of eight tracklets were not learned in 1,000 steps")


@pytest.mark.parametrize("case", CASES)
def test_an_embedding_depends_on_neither_saving_nor_its_batch(case, dataset, tmp_path):
    *_, checkpoint = training_events(plan_for(case, dataset), CPU)
    checkpoint.model.save(tmp_path)
    tracklets = [dataset.footage(i) for i in dataset.in_splits("test")[::4]]

    def embed(model, tracklets):
        reader = model.description.reader
        return Embedder(model.network, reader, TestOptions(), CPU, "float32")(tracklets)

    together, loaded = embed(checkpoint.model, tracklets), SavedModel.load(tmp_path)
    assert len(np.unique(together.round(4), axis=0)) == len(tracklets)
    np.testing.assert_array_equal(embed(loaded, tracklets), together)
    alone = np.concatenate([embed(loaded, [tracklet]) for tracklet in tracklets])
    np.testing.assert_allclose(alone, together, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "millions"), [("mie", (400, 430)), ("mtla", (14, 16)), ("fusion", (22, 24))]
)
def test_one_optimiser_step_at_full_size(name, millions, dataset):
    weights = ["model.weights=random"] + ["model.view_estimator.weights=random"] * (name == "mie")
    plan = plan_training(load_recipe(name, [*weights, "train.batch=[2,2]"]), dataset)
    network = plan.initial_model()
    assert millions[0] < sum(p.numel() for p in network.parameters()) / 1e6 < millions[1]
    before = [float(p.detach().double().sum()) for p in network.parameters()]
    trainer, batches = trainer_and_batches(plan, network=network)
    losses = trainer.step(batches.read(0), 1e-3)
    assert all(loss.isfinite() for loss in losses.values())
    after = [float(p.detach().double().sum()) for p in network.parameters()]
    assert np.isfinite(after).all()
    assert np.not_equal(before, after).sum() > 50


def test_mies_attention_moves_away_from_the_identity(dataset):
    plan = plan_for("mie-small", dataset, "train.steps=60", "optimizer.schedule=constant")
    network, gains = list(training_events(plan, CPU))[-1].model.network, []
    for module in network.modules():
        if isinstance(module, BandAttention):
            module.register_forward_hook(lambda module, inputs, gain: gains.append(gain))
    network(plan.batches().read(0).as_floats())
    assert len(gains) == 4
    assert max((gain - 1).abs().max() for gain in gains) > 0.1
