from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from jobs.train_loop import training_events
from reid_models.embedder import Embedder
from reid_models.models.whitening import Whitening
from reid_models.protocols import TestOptions
from tests.reid_models.cases import CPU, plan_for


@pytest.mark.parametrize("width", [12, 60])
def test_whitening_is_the_floored_inverse_root_of_the_within_person_covariance(width):
    torch.manual_seed(0)
    people = torch.arange(40) % 5
    spread = torch.randn(40, width) * torch.arange(1, width + 1)
    features = (spread + 9 * torch.randn(5, width)[people]).double()
    deviations = torch.cat(
        [features[people == p] - features[people == p].mean(0) for p in range(5)]
    )
    variances, axes = torch.linalg.eigh(deviations.T @ deviations)
    matrix = axes @ torch.diag(variances.clamp(min=variances[-5]).rsqrt()) @ axes.T
    whitening = Whitening(width, rank=4).double()
    whitening.fit(features, people)
    torch.testing.assert_close(
        whitening(features), F.normalize((features - features.mean(0)) @ matrix)
    )


@pytest.mark.parametrize("samples", [0, 1, 4])
def test_whitening_survives_samples_that_do_not_vary(samples):
    whitening = Whitening(3, rank=8)
    whitening.fit(torch.ones(samples, 3), torch.zeros(samples))
    assert whitening(torch.eye(3)).norm(dim=1).tolist() == pytest.approx([1, 1, 1])


def test_gait_counts_as_much_as_its_quality(dataset):
    plan = plan_for("fusion", dataset)
    batch = replace(plan.batches().read(0).as_floats(), quality=torch.linspace(0, 1, 8))
    appearance, gait = plan.initial_model().eval()(batch).embedding.split([2 * 64, 62 * 8], dim=1)
    torch.testing.assert_close(appearance.norm(dim=1), torch.ones(8))
    torch.testing.assert_close(gait.norm(dim=1), 0.7 * batch.quality)


def test_the_background_is_not_seen(dataset):
    plan = plan_for("fusion", dataset)
    batch, network = plan.batches().read(0).as_floats(), plan.initial_model().eval()
    batch = replace(batch, masks=batch.masks.round())
    repainted = replace(batch, frames=torch.where(batch.masks > 0, batch.frames, 1.0))
    torch.testing.assert_close(network(repainted).embedding, network(batch).embedding)


@pytest.mark.parametrize("lacks", [lambda row: row["camera"] == "view000", lambda row: True])
@pytest.mark.parametrize("recipe", ["fusion", "fusion-small"])
def test_it_takes_tracklets_without_masks(recipe, lacks, dataset_with):
    dataset = dataset_with(lambda row: row.update(masks="") if lacks(row) else None)
    plan = plan_for(recipe, dataset)
    assert plan.training == dataset.in_splits("train")
    *_, checkpoint = training_events(plan, CPU)
    assert checkpoint.model.network.whitenings["triplet"].damping.any()
    embedder = Embedder(
        checkpoint.model.network, plan.description.reader, TestOptions(), CPU, "float32"
    )
    embeddings = embedder([dataset.footage(i) for i in range(6)])
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)
    assert embeddings[:, 128:].any(axis=1).tolist() == [
        dataset.has(i, "silhouettes") for i in range(6)
    ]


def test_a_frozen_backbone_reads_no_frames_and_learns_the_same(dataset):
    plan = plan_for("fusion-small", dataset)
    lean, whole = plan.batches().read(0), plan.batches(plan.recipe.model.inputs).read(0)
    assert lean.frames.numel() == 0 < whole.frames.numel()
    losses = [plan.trainer(plan.initial_model(), CPU).step(batch, 0.1) for batch in (lean, whole)]
    assert losses[0] == losses[1]
