"""Sampling, augmentation, prefetching, the schedule and the embedder's options."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from data_prep.errors import InputError
from data_prep.images import decode_frame
from data_prep.labels import Labels
from reid_models.augment import DRAWS, GREY, AugmentConfig, augment
from reid_models.batch import Batch
from reid_models.embedder import Embedder
from reid_models.models.base import Outputs
from reid_models.optimizer import OptimizerConfig
from reid_models.precision import uses_bf16
from reid_models.prefetch import by_processes, by_thread
from reid_models.protocols import TestOptions
from reid_models.sampling import BatchShape
from reid_models.views import distinct_angles
from tests.reid_models.cases import CPU, plan_for


@pytest.mark.parametrize("each", [2, 8])  # a person has six
def test_a_batch_is_p_people_by_k_tracklets(dataset, each):
    batches = plan_for("mie", dataset, f"train.batch=[4,{each}]").batches()
    for step in range(20):
        members = batches.members(step)
        assert list(Counter(person for person, _ in members).values()) == [each] * 4
        assert len(set(members)) == 4 * min(each, 6)
        assert all(int(dataset.labels[i].person) == person + 1 for person, i in members)


def test_a_batch_depends_on_seed_and_step_alone(dataset):
    whole = plan_for("mtla", dataset).batches().read(5)
    slices = [plan_for("mtla", dataset).batches().read(5, rank, 4) for rank in range(4)]
    for name, tensor in whole.tensors().items():
        assert torch.equal(torch.cat([getattr(each, name) for each in slices]), tensor)
    assert whole.frames.dtype == torch.uint8
    assert not torch.equal(plan_for("mtla", dataset).batches().read(6).draws, whole.draws)
    assert not torch.equal(plan_for("mtla", dataset, "seed=1").batches().read(5).draws, whole.draws)


def test_a_worker_count_must_divide_the_batch():
    with pytest.raises(InputError, match="Use --workers 1, 2, 4, 8, 16, 32,"):
        BatchShape(8, 4).check_workers(3)


def test_views_fold_so_that_a_mirror_image_keeps_its_angle():
    def angles(*views):
        return distinct_angles(Labels("t", "p", "c", "train", view) for view in views)

    assert angles("000", "036", "324", "-36", "180", None) == (0, 36, 180)
    assert angles("90", "270") == ()
    with pytest.raises(InputError, match="'front', not an angle"):
        angles("front")


def still_clips(count):
    """Every frame and mask of a clip holds the same picture."""
    torch.manual_seed(0)
    masks = torch.rand(count, 1, 1, 32, 16).expand(-1, 3, -1, -1, -1)
    return Batch(
        frames=masks.expand(-1, -1, 3, -1, -1),
        masks=masks,
        silhouettes=masks,
        gei=masks[:, 0],
        quality=torch.ones(count),
        draws=torch.rand(count, DRAWS),
    )


def test_a_clip_is_cropped_and_flipped_as_a_whole():
    before = still_clips(200)
    after = augment(before, AugmentConfig(erase=0))
    torch.testing.assert_close(after.frames, after.masks[:, :1].expand_as(after.frames))
    assert (after.masks != after.silhouettes).flatten(1).any(dim=1).all()
    mirrored = (after.gei == before.gei.flip(-1)).flatten(1).all(dim=1)
    assert 80 < mirrored.sum() < 120
    uncropped = augment(before, AugmentConfig(erase=0, crop=0))
    assert torch.equal(uncropped.masks, after.silhouettes)
    assert torch.equal(uncropped.masks[:, 0], after.gei)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_cpu_crops_as_other_devices_do(channels, monkeypatch):
    torch.manual_seed(0)
    batch = Batch(frames=torch.rand(20, 2, channels, 32, 16), draws=torch.rand(20, DRAWS))
    on_cpu = augment(batch, config := AugmentConfig(crop=0.3)).frames
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(on_cpu, augment(batch, config).frames, atol=1e-4, rtol=0)


def test_erasing_hides_one_rectangle_in_every_frame():
    erased = augment(still_clips(200), AugmentConfig(crop=0)).frames == GREY
    assert torch.equal(erased, erased[:, :1, :1].expand_as(erased))
    shares = erased.flatten(1).float().mean(dim=1)
    assert 80 < (shares > 0).sum() < 120
    assert shares.max() < 0.4


def test_dropped_masks_look_like_none():
    batch = augment(still_clips(50), AugmentConfig(drop_masks=0.5))
    assert torch.equal((batch.masks == 1).flatten(1).all(dim=1), batch.quality == 0)
    assert 0 < batch.quality.sum() < 50


@pytest.mark.parametrize("prefetch", [by_thread, by_processes])
def test_prefetch_keeps_order_reads_little_ahead_and_passes_errors_on(prefetch, tmp_path):
    def make(number):
        (tmp_path / str(number)).touch()
        if number == 20:
            raise InputError("unreadable")
        return Batch(people=torch.tensor([number]))

    stream = prefetch(make, range(1000))
    assert [next(stream).people.item() for _ in range(20)] == list(range(20))
    with pytest.raises(InputError, match=r"^unreadable$"):
        next(stream)
    assert len(list(tmp_path.iterdir())) < 40


def test_schedules():
    assert OptimizerConfig(lr=1, schedule="exponential").rate(25, 100, 10) == pytest.approx(0.96**2)
    cosine = OptimizerConfig(lr=1, schedule="cosine", warmup=0.1)
    assert [cosine.rate(step, 100, 10) for step in (0, 50, 100)] == pytest.approx([0.1, 0.5, 0])


@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_the_tuned_step_is_a_plain_step(name, dataset):
    settings = [
        f"optimizer.name={name}",
        "optimizer.backbone_lr_scale=0.5",
        "optimizer.weight_decay=0",
    ]
    plan = plan_for("appearance", dataset, *settings)
    tuned, plain = plan.initial_model(), plan.initial_model()
    groups = [
        {"params": plain.backbone.parameters(), "lr": 0.05},
        {"params": plain.neck.parameters()},
    ]
    optimizers = {
        "adam": torch.optim.Adam,
        "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    }
    optimizer, trainer = optimizers[name](groups, lr=0.1), plan.trainer(tuned, CPU)
    for step in range(2):
        trainer.step(plan.batches().read(step), 0.1)
        for ours, theirs in zip(tuned.parameters(), plain.parameters(), strict=True):
            theirs.grad = None if ours.grad is None else ours.grad.contiguous()
        optimizer.step()
    torch.testing.assert_close(list(tuned.parameters()), list(plain.parameters()))


def test_bf16_is_chosen_only_where_the_hardware_has_it(monkeypatch):
    for has_it in (True, False):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda x=has_it: {"avx512_bf16": x})
        assert uses_bf16("auto", CPU) is has_it


class Pixels(nn.Module):
    def forward(self, batch):
        return Outputs(batch.frames.mean(dim=(1, 2, 3)))


def test_all_clips_and_flip_average_what_they_say(dataset):
    reader, tracklets = plan_for("appearance", dataset).description.reader, range(5)

    def embed(**options):
        embedder = Embedder(Pixels(), reader, TestOptions(**options), CPU, "float32")
        return torch.from_numpy(embedder([dataset.footage(i) for i in tracklets]))

    def clip(tracklet, positions):
        frames = dataset.footage(tracklet).take({"frames": positions})["frames"]
        columns = np.mean(
            [decode_frame(frame) for frame in frames], axis=(0, 1, 3), dtype=np.float32
        )
        return F.normalize(torch.from_numpy(columns), dim=0)

    middle = torch.stack([clip(i, [2, 6]) for i in tracklets])
    every = torch.stack([sum(clip(i, [n, n + 4]) for n in range(4)) for i in tracklets])
    torch.testing.assert_close(embed(), middle)
    torch.testing.assert_close(embed(flip=True), F.normalize(middle + middle.flip(1)))
    torch.testing.assert_close(embed(all_clips=True), F.normalize(every))
