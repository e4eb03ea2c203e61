"""What makes a CPU faster gives PyTorch's own results."""

import platform
import resource
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from reid_models import cpu_kernels as kernels
from reid_models.allocator import keep_freed_memory
from reid_models.cpu_kernels import cpu_kernels
from reid_models.inference import for_inference
from tests.reid_models.cases import CASES, CPU, plan_for, relative_error, trainer_and_batches

WIDE = kernels.FEWEST_CHANNELS
TOKENS = [(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)]
CALLS = {
    "3x3": (nn.Conv2d(WIDE, 8, 3, padding=1), (3, WIDE, 4, 2)),
    "strided": (nn.Conv2d(WIDE, 8, 3, 2, 1, bias=False), (3, WIDE, 7, 5)),
    "1x1": (nn.Conv2d(WIDE, 8, 1, 2), (3, WIDE, 7, 4)),
    "uneven": (nn.Conv2d(WIDE, 8, (3, 2), (1, 2), (0, 1)), (3, WIDE, 5, 3)),
    "grouped": (nn.Conv2d(2 * WIDE, 8, 3, padding=1, groups=2), (3, 2 * WIDE, 4, 2)),
    "dilated": (nn.Conv2d(WIDE, 8, 3, padding=2, dilation=2), (3, WIDE, 4, 2)),
    "same": (nn.Conv2d(WIDE, 8, 3, padding="same"), (3, WIDE, 4, 2)),
    "attention": (F.scaled_dot_product_attention, *TOKENS),
    "causal": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), *TOKENS),
    "biased": (lambda *x: F.scaled_dot_product_attention(*x[:3], attn_mask=x[3]), *TOKENS, (5, 7)),
    "maximum with ties": (lambda x: (x.relu() + 0 * x).max(dim=1).values, (2, 3, 4, 5, 6)),
    "its place": (lambda x: x.sum(dim=1) * x.round().max(dim=1).indices, (2, 3, 4, 5)),
    "pool": (nn.MaxPool2d(2), (2, 3, 4, 6)),
    "odd pool": (nn.MaxPool2d(2, ceil_mode=True), (2, 3, 5, 6)),
    "padded pool": (nn.MaxPool2d(2, padding=1), (2, 3, 4, 6)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_replacement_gives_the_same_values_and_gradients(name, monkeypatch):
    monkeypatch.setattr(kernels, "_onednn_multiplies_exactly", lambda: True)
    call, *shapes = CALLS[name]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    weights = list(call.double().parameters()) if isinstance(call, nn.Module) else []

    def results(context):
        with context:
            output, alone = call(*inputs), call(*(each.detach() for each in inputs))
        return output, alone, torch.autograd.grad(output.sin().sum(), inputs + weights)

    torch.testing.assert_close(results(cpu_kernels(CPU)), results(nullcontext()))


@pytest.mark.parametrize("shape", [(64, 64), (4096, 768), (24, 128, 512)])
def test_float32_products_keep_their_digits(shape):
    x, before = torch.randn(shape), torch.backends.mkldnn.matmul.fp32_precision
    with cpu_kernels(CPU):
        assert relative_error(x.mT @ x, x.double().mT @ x.double()) < 1e-5
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize("case", [*CASES, "appearance model.backbone=resnet26d"])
def test_the_copy_for_inference_embeds_as_the_network_does(case, dataset):
    trainer, batches = trainer_and_batches(plan_for(case, dataset))
    for step in range(2):
        trainer.step(batches.read(step), 1e-3)
    network, plan = trainer.model, plan_for(case, dataset)
    batch = plan.batches(plan.recipe.model.inputs).read(0).as_floats()
    state = {name: value.clone() for name, value in network.state_dict().items()}
    with torch.no_grad(), cpu_kernels(CPU):
        exact = for_inference(network, bf16=False)(batch).embedding
        with torch.autocast("cpu"):
            rounded = for_inference(network, bf16=True)(batch).embedding
    assert network.training
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    expected = network.eval()(batch).embedding
    assert relative_error(exact, expected) < 1e-5
    assert relative_error(rounded, expected) < 0.05


def test_a_resnet_keeps_no_batch_norm_for_inference(dataset):
    network = plan_for("appearance model.backbone=resnet18", dataset).initial_model()
    assert not any(type(x) is nn.BatchNorm2d for x in for_inference(network, False).modules())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_used_again_without_page_faults():
    keep_freed_memory()
    size, faults = 2**27, []
    for _ in range(12):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        torch.ones(size, dtype=torch.uint8)
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    assert min(faults) < 32
