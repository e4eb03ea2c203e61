"""One worker's training loop. It needs no Ray: with no process group, it is the only worker."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import islice

import torch
from torch import nn

from jobs.checkpoint import Checkpoint, Progress, Restart
from jobs.errors import Diverged
from jobs.events import Report, Saved
from jobs.selection import as_test
from jobs.train_plan import TrainingPlan
from reid_models.distributed import gather, total, worker_count, worker_rank
from reid_models.embedder import Embedder
from reid_models.prefetch import Batches, prefetch
from reid_models.protocols import TestOptions
from reid_models.ranking import Ranking
from reid_models.sampling import TrainingBatches
from reid_models.saved_model import SavedModel
from reid_models.scores import Scores, scores_of
from reid_models.whitening_fit import fit_whitenings

# Reading a loss waits for the GPU, so it is done only now and then.
STEPS_PER_REPORT = {"cpu": 1, "cuda": 10}


def training_events(
    plan: TrainingPlan,
    device: torch.device,
    restart: Restart | None = None,
    wants_checkpoint: Callable[[], bool] = lambda: False,
) -> Generator[Report | Checkpoint]:
    """Trains. Every worker yields the same kinds of event at the same steps."""
    recipe, network = plan.recipe, plan.initial_model()
    trainer, done, best = plan.trainer(network, device), 0, None
    reports: list[Report] = []
    validated: list[Saved] = []
    if restart:
        network.load_state_dict(restart.weights)
        trainer.restore(restart.optimizer)
        done, best = restart.progress.latest.step, restart.progress.best
        reports, validated = [*restart.progress.reports], [*restart.progress.validated]
        del restart  # three times the model's size
    for_whitening = plan.batches(recipe.model.inputs) if hasattr(network, "whitenings") else None
    window, waited = [], 0.0
    with closing(_training_batches(plan, done, device)) as stream:
        started = saved_at = time.perf_counter()
        for step in range(done + 1, plan.steps + 1):
            asked = time.perf_counter()
            batch = next(stream)
            waited += time.perf_counter() - asked
            rate = recipe.optimizer.rate(step - 1, plan.steps, plan.steps_per_epoch)
            window.append(trainer.step(batch, rate))

            is_scheduled = step % plan.checkpoint_every == 0 or step == plan.steps
            if not is_scheduled and step % STEPS_PER_REPORT[device.type]:
                continue
            losses = _mean_losses(window, step)
            reports.append(
                Report(step, len(window), losses, rate, time.perf_counter() - started, waited)
            )
            yield reports[-1]
            is_late = time.perf_counter() - saved_at > 60 * recipe.train.checkpoint_minutes
            if is_scheduled or _for_any_worker(is_late or wants_checkpoint(), device):
                _check_weights(network, step)
                if for_whitening:
                    sample = _own_slices(
                        for_whitening, range(recipe.train.whitening_batches), device
                    )
                    fit_whitenings(network, sample, recipe.augment, trainer.autocast)
                # One that the clock asked for is never the model, or speed would change the result.
                saved = (
                    _judged(plan, network, device, step, best)
                    if is_scheduled
                    else Saved(step, None, False)
                )
                best = saved if saved.is_best else best
                model = SavedModel(plan.description.model_copy(update={"step": step}), network)
                validated += [saved] if saved.validation else []
                progress = Progress(latest=saved, best=best, reports=reports, validated=validated)
                yield Checkpoint(model, trainer.optimizer_state(), progress)
                saved_at = time.perf_counter()
            window, waited, started = [], 0.0, time.perf_counter()


def _training_batches(plan: TrainingPlan, done: int, device: torch.device) -> Batches:
    with closing(
        _own_slices(plan.batches(), range(done, plan.steps), device, may_fork=True)
    ) as stream:
        # The first batch forks any loaders, which would inherit the locks of a starting thread.
        first = list(islice(stream, 1))
        with plan.dataset.caching([*plan.training, *plan.validation]):
            yield from first
            yield from stream


def _own_slices(
    batches: TrainingBatches, steps: range, device: torch.device, may_fork: bool = False
) -> Batches:
    read = partial(batches.read, rank=worker_rank(), workers=worker_count())
    return prefetch(read, steps, device, may_fork)


def _for_any_worker(is_true: bool, device: torch.device) -> bool:
    return bool(total(torch.tensor(float(is_true), device=device)))


def _judged(
    plan: TrainingPlan, network: nn.Module, device: torch.device, step: int, best: Saved | None
) -> Saved:
    """Without validation, the latest is the best."""
    scores = _validate(plan, network, device) if plan.validation else None
    is_worse = scores and best and best.validation and scores.mAP < best.validation.mAP
    return Saved(step, scores, is_best=not is_worse)


def _mean_losses(window: list[dict[str, torch.Tensor]], last_step: int) -> dict[str, float]:
    table = torch.stack([torch.stack(list(losses.values())) for losses in window])
    table = (total(table) / worker_count()).cpu()
    for step, row in enumerate(table.tolist(), last_step - len(window) + 1):
        if bad := [
            name for name, value in zip(window[0], row, strict=True) if not math.isfinite(value)
        ]:
            raise Diverged(f"The loss ({bad[-1]}) was not finite at step {step}.")
    return dict(zip(window[0], table.mean(dim=0).tolist(), strict=True))


def _check_weights(network: nn.Module, step: int) -> None:
    """A bad gradient spoils the weights one step before it shows in the loss."""
    if not all(value.isfinite().all() for value in network.state_dict().values()):
        raise Diverged(f"The weights were not finite after step {step}.")


def _validate(plan: TrainingPlan, network: nn.Module, device: torch.device) -> Scores:
    """Each worker embeds a share, and all score the whole. One clip a tracklet keeps it quick."""
    dataset, options, workers = plan.dataset, TestOptions(), worker_count()
    embedder = Embedder(
        network,
        plan.description.reader,
        options,
        device,
        plan.recipe.train.precision,
        may_fork=False,
    )
    # Equal shares, filled up with repeats that are cut off again.
    each = math.ceil(len(plan.validation) / workers)
    places = range(worker_rank() * each, (worker_rank() + 1) * each)
    mine = [dataset.footage(plan.validation[place % len(plan.validation)]) for place in places]
    embeddings = gather(torch.from_numpy(embedder(mine)).to(device))[: len(plan.validation)]
    if not embeddings.isfinite().all():
        raise Diverged("The validation embeddings were not finite.")
    ranking = Ranking(as_test(dataset, plan.validation))
    return scores_of([ranking.outcome(embeddings.cpu().numpy(), options)])
