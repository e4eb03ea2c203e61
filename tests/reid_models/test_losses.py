"""The losses against the literal equations, in float64."""

import math
import subprocess
import sys
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from reid_models import alignment
from reid_models.batch import Batch
from reid_models.losses import (
    LossConfig,
    batch_all_triplet,
    batch_hard_triplet,
    compute_losses,
    pairs,
)
from reid_models.models.base import Outputs
from tests.reid_models.cases import relative_error
from tests.support import ROOT

PEOPLE = torch.tensor([0, 0, 0, 1, 1, 2, 2])  # uneven on purpose
CLIPS = range(len(PEOPLE))


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(actual, expected, *inputs):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (actual, expected)))


def literal_hard_triplet(features, margin):
    terms = []
    for a in CLIPS:
        distances = [(features[a] - other).norm() for other in features]
        positive = max(distances[p] for p in CLIPS if PEOPLE[p] == PEOPLE[a])
        negative = min(distances[n] for n in CLIPS if PEOPLE[n] != PEOPLE[a])
        terms.append((positive - negative + margin).clamp(min=0))
    return sum(terms) / len(terms)


@pytest.mark.parametrize("seed", range(3))
def test_mie_equations_5_to_8(seed):
    torch.manual_seed(seed)
    logits, latent, decoded, original = random(7, 3), random(7, 4), random(7, 6), random(7, 6)
    entropy = 0
    for clip, i in product(CLIPS, range(3)):
        q = 1 - 2 / 3 * 0.1 if i == PEOPLE[clip] else 0.1 / 3
        entropy = entropy - q * (logits[clip, i].exp() / logits[clip].exp().sum()).log() / 7
    mse = ((original.detach() - decoded) ** 2).sum() / 42
    outputs = Outputs(
        latent, {"a": logits}, {"b": latent[:, None]}, reconstruction=(decoded, original)
    )
    total = compute_losses(outputs, Batch(people=PEOPLE), LossConfig())["total"]
    assert torch.autograd.grad(total, original, allow_unused=True, retain_graph=True) == (None,)
    expected = entropy + literal_hard_triplet(latent, 0.3) + 1.25 * mse
    assert_same_with_gradients(total, expected, logits, latent, decoded)


@pytest.mark.parametrize("seed", range(3))
def test_batch_all_triplet(seed):
    torch.manual_seed(seed)
    features, means = random(7, 2, 4), []
    for part in features.unbind(1):
        terms = [
            (part[a] - part[p]).norm() - (part[a] - part[n]).norm() + 0.2
            for a, p, n in product(CLIPS, repeat=3)
            if a != p and PEOPLE[a] == PEOPLE[p] != PEOPLE[n]
        ]
        active = [term for term in terms if term > 0]
        means.append(sum(active) / len(active))
    assert_same_with_gradients(
        batch_all_triplet(features, *pairs(PEOPLE), 0.2), sum(means) / 2, features
    )


def test_absent_clips_take_no_part_in_triplets():
    torch.manual_seed(0)
    features, present = random(7, 2, 4), torch.tensor([1, 1, 0, 1, 1, 0, 1]).bool()
    assert_same_with_gradients(
        batch_all_triplet(features, *pairs(PEOPLE, present), 0.2),
        batch_all_triplet(features[present], *pairs(PEOPLE[present]), 0.2),
        features,
    )


@pytest.mark.parametrize("triplet", [batch_all_triplet, batch_hard_triplet])
@pytest.mark.parametrize(("present", "expected"), [(True, 0.2), (False, 0)])
def test_identical_or_absent_clips_give_finite_gradients(triplet, present, expected):
    features = torch.ones(7, 2, 4, requires_grad=True)
    loss = triplet(features, *pairs(PEOPLE, torch.full((7,), present)), 0.2)
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    assert torch.autograd.grad(loss, features)[0].isfinite().all()


def literal_score(first, second, sigma):
    m = F.normalize(first, dim=1) @ F.normalize(second, dim=1).T  # equation 17
    by_token = ((m / sigma).exp() * m).sum(dim=1) / (m / sigma).exp().sum(dim=1)  # 18
    return ((by_token / sigma).exp() * by_token).sum() / (by_token / sigma).exp().sum()  # 19


def literal_alignment(appearance, gait, sigma, upsilon):
    loss = 0
    for (anchors, others), i in product([(appearance, gait), (gait, appearance)], CLIPS):
        terms = {
            j: (literal_score(anchors[i], others[j], sigma) / upsilon).exp()
            for j in CLIPS
            if j == i or PEOPLE[j] != PEOPLE[i]
        }
        loss = loss - (terms[i] / sum(terms.values())).log() / len(PEOPLE)  # 20 and 21
    return loss


@pytest.mark.parametrize("at_once", [1, 100, 10**6])
def test_mtla_equations_17_to_21(at_once, monkeypatch):
    monkeypatch.setitem(alignment.SIMILARITIES_AT_ONCE, "cpu", at_once)
    torch.manual_seed(at_once)
    appearance, gait = random(7, 6, 4), random(7, 5, 4)
    actual = alignment.alignment_loss(appearance, gait, PEOPLE, 0.07, 0.1)
    assert_same_with_gradients(
        actual, literal_alignment(appearance, gait, 0.07, 0.1), appearance, gait
    )


def test_mtla_equation_25_is_the_plain_sum():
    torch.manual_seed(0)
    first, second, fused = random(7, 3), random(7, 3), random(7, 4)
    tokens = random(7, 5, 4), random(7, 5, 4)
    outputs = Outputs(fused, {"a": first, "b": second}, {"c": fused[:, None]}, tokens=tokens)
    total = compute_losses(outputs, Batch(people=PEOPLE), LossConfig(label_smoothing=0))["total"]
    entropies = sum(-x.softmax(dim=1)[CLIPS, PEOPLE].log().mean() for x in (first, second))
    expected = entropies + literal_alignment(*tokens, 0.07, 0.07) + literal_hard_triplet(fused, 0.3)
    torch.testing.assert_close(total, expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_lowest_temperature_does_not_overflow(sign):
    tokens = torch.ones(7, 1568, 1, requires_grad=True)
    loss = alignment.alignment_loss(
        tokens[:2], sign * tokens[:2], PEOPLE[2:4], alignment.LOWEST_TEMPERATURE, 0.07
    )
    assert loss.item() == pytest.approx(2 * math.log(2), abs=1e-3)
    assert torch.autograd.grad(loss, tokens)[0].isfinite().all()


def alignment_at_the_papers_size():
    """One worker's share: 8 tracklets against 32. Prints this process's peak memory in bytes."""
    torch.manual_seed(0)
    appearance, gait = (torch.randn(n, 1568, 384, requires_grad=True) for n in (8, 32))
    scores = alignment.tracklet_similarities(
        *(F.normalize(x, dim=2) for x in (appearance, gait)), 0.07
    )
    weights = torch.randn(2, 8, 32)
    (torch.stack(scores) * weights).sum().backward()
    with open("/proc/self/status") as status:  # noqa: PTH123
        print(1024 * int(next(line for line in status if "VmHWM" in line).split()[1]))
    column, expected = gait[5].detach().double().requires_grad_(), []
    for row in appearance.detach().double():
        expected.append([literal_score(row, column, 0.07), literal_score(column, row, 0.07)])
    expected = torch.stack([torch.stack(pair) for pair in expected]).T
    (expected * weights[:, :, 5]).sum().backward()
    assert relative_error(torch.stack(scores)[:, :, 5], expected) < 1e-5
    assert relative_error(gait.grad[5], column.grad) < 1e-4


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_alignment_at_the_papers_size_fits_in_2_gb():
    code = f"from {__name__} import alignment_at_the_papers_size as run; run()"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 2e9
