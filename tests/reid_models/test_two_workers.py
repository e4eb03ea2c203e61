"""More workers change the speed, not the result."""

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

from data_prep.dataset import Dataset
from jobs.settings_files import BUILT_IN
from jobs.train_loop import training_events
from reid_models.distributed import GlobalBatchNorm, worker_count, worker_rank
from tests.reid_models.cases import (
    CASES,
    CPU,
    plan_for,
    relative_error,
    trainer_and_batches,
    with_floats,
)

RATE = 1e-2
DTYPES = {"float32": torch.float32, "float64": torch.float64}
# In float32, rounding moves a few activations across a ReLU's kink, and each changes the gradient
# by a step. Float64 shows that nothing else differs.
TOLERANCES = {"float32": 3e-2, "float64": 1e-9}


def three_steps(case, dataset, dtype, device=CPU, start=None, pieces=1):
    """The state before the third step, its gradients and the buffers after. `start` skips to it."""
    settings = ["optimizer.name=adam", "train.cuda_graph=false", f"train.accumulate={pieces}"]
    plan = plan_for(case, dataset, *settings)
    network = plan.initial_model().to(dtype)
    trainer, batches = trainer_and_batches(plan, device, network)

    def step(number):
        batch = batches.read(number, worker_rank(), worker_count())
        trainer.step(with_floats(batch, dtype).to(device), RATE)

    if start:
        network.load_state_dict(start)
    else:
        step(0)
        step(1)
    state = {name: value.cpu().clone() for name, value in network.state_dict().items()}
    step(2)
    gradients = {n: p.grad.cpu().clone() for n, p in network.named_parameters() if p.requires_grad}
    return state, gradients, {name: value.cpu() for name, value in network.named_buffers()}


def batch_norm(rows=slice(None)):
    generator = torch.Generator().manual_seed(0)
    x, weights = torch.randn(2, 4, 3, 5, 2, dtype=torch.float64, generator=generator)
    x = (x + 5 * torch.arange(4).view(4, 1, 1, 1))[rows].requires_grad_()
    norm = nn.BatchNorm2d(3).double()
    nn.init.uniform_(norm.weight, -1, 1, generator)
    output = norm(x)
    (output * weights[rows]).sum().backward()
    return output.detach(), x.grad, norm.running_mean, norm.running_var


def whole_run(dataset):
    settings = ["train.validation=held-out", "train.folds=3", "optimizer.name=sgd", "train.steps=2"]
    *_, checkpoint = training_events(plan_for("fusion", dataset, *settings), CPU)
    return checkpoint.progress.latest.validation.metrics(), checkpoint.model.network.state_dict()


def work(rank, folder, path, cases, device):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    dataset = Dataset(path)
    results = {
        (case, name): three_steps(case, dataset, dtype, device)
        for case in cases
        for name, dtype in DTYPES.items()
    }
    for case in (case for case in cases if case in BUILT_IN["recipe"]):
        results[case, "pieces"] = three_steps(case, dataset, torch.float64, device, pieces=3)
    with GlobalBatchNorm():
        results["batch norm"] = batch_norm(slice(2 * rank, 2 * rank + 2))
    results["whole run"] = whole_run(dataset)
    if rank == 0:
        torch.save(results, folder / "results.pt")
    dist.destroy_process_group()


def on_two_workers(folder, dataset, cases, device):
    mp.spawn(work, (folder, dataset.path, cases, device), nprocs=2)
    return torch.load(folder / "results.pt")


def assert_one_worker_agrees(case, dataset, results, device=CPU):
    for name in DTYPES:
        assert_the_whole_batch_agrees(case, dataset, results[case, name], name, device)


def assert_the_whole_batch_agrees(case, dataset, result, precision="float64", device=CPU):
    start, gradients, buffers = result
    _, expected, expected_buffers = three_steps(case, dataset, DTYPES[precision], device, start)
    flat = [torch.cat([each.flatten() for each in g.values()]) for g in (gradients, expected)]
    assert relative_error(*flat) < TOLERANCES[precision]
    torch.testing.assert_close(buffers, expected_buffers, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def two_workers(dataset, tmp_path_factory):
    return on_two_workers(tmp_path_factory.mktemp("workers"), dataset, CASES, CPU)


@pytest.mark.parametrize("case", CASES)
def test_one_and_two_workers_give_the_same_gradients(case, dataset, two_workers):
    assert_one_worker_agrees(case, dataset, two_workers)


@pytest.mark.parametrize("case", CASES)
def test_every_trainable_parameter_has_a_gradient_by_step_3(case, two_workers):
    _, gradients, _ = two_workers[case, "float32"]
    assert [name for name, gradient in gradients.items() if not gradient.any()] == []


@pytest.mark.parametrize("recipe", BUILT_IN["recipe"])
def test_two_workers_that_accumulate_give_the_same_gradients(recipe, dataset, two_workers):
    assert_the_whole_batch_agrees(recipe, dataset, two_workers[recipe, "pieces"])


def test_global_batch_norm_is_batch_norm_of_the_whole_batch(two_workers):
    output, gradient, mean, variance = batch_norm()
    torch.testing.assert_close(
        two_workers["batch norm"], (output[:2], gradient[:2], mean, variance)
    )


def test_whitening_and_validation_do_not_depend_on_the_workers(dataset, two_workers):
    scores, state = whole_run(dataset)
    shared_scores, shared_state = two_workers["whole run"]
    assert shared_scores == pytest.approx(scores, abs=1e-3)
    for name in ("whitenings.triplet.damping", "whitenings.gait_triplet.damping"):
        assert relative_error(shared_state[name], state[name]) < 1e-3


@pytest.mark.gpu
def test_two_workers_on_a_gpu(dataset, tmp_path):
    """Over gloo, which lets both share one card."""
    cases, device = ["mie", "mtla", "fusion"], torch.device("cuda", 0)
    results = on_two_workers(tmp_path, dataset, cases, device)
    for case in cases:
        assert_one_worker_agrees(case, dataset, results, device)
        assert_the_whole_batch_agrees(case, dataset, results[case, "pieces"], device=device)
