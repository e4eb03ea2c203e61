"""What is decided before training, and the loop itself, without Ray."""

import math
from types import SimpleNamespace

import pytest
import torch

from data_prep.errors import InputError
from jobs import train_loop
from jobs.checkpoint import Checkpoint
from jobs.errors import Diverged
from jobs.recipe import load_recipe
from jobs.selection import seen_test_people
from jobs.train_loop import training_events
from jobs.train_plan import plan_training
from reid_models.models.backbone import WeightsUnavailable
from reid_models.training import Trainer
from tests.reid_models.cases import CPU, plan_for
from tests.support import tiny

HELD_OUT = "train.validation=held-out"


def test_folds_partition_the_training_people_whatever_the_seed(dataset):
    plans = [plan_for("mie", dataset, HELD_OUT, f"train.fold={n}").description for n in range(5)]
    everyone = [f"{n:03d}" for n in range(1, 11)]
    assert sorted(person for plan in plans for person in plan.validated_on) == everyone
    assert all(sorted([*plan.trained_on, *plan.validated_on]) == everyone for plan in plans)
    assert plan_for("mie", dataset, HELD_OUT, "seed=9").description == plans[0]


def test_a_val_split_is_used_when_there_is_one(dataset_with):
    dataset = dataset_with(lambda row: row.update(split="val") if row["person"] < "004" else None)
    plan = plan_for("mie", dataset, HELD_OUT, "train.epochs=2")
    assert list(plan.description.validated_on) == ["001", "002", "003"]
    assert plan.steps == 2 * math.ceil(7 * 6 / 8)


def test_too_few_people(dataset):
    with pytest.raises(InputError, match=r"takes 9 people.* has 8.*\[8,2\].*validation=none"):
        plan_for("mie", dataset, HELD_OUT, "train.batch=[9,2]")


def test_validation_needs_two_cameras(dataset_with):
    with pytest.raises(InputError, match=r"train\.validation=none"):
        plan_for("mie", dataset_with(lambda row: row.update(camera="only")), HELD_OUT)


@pytest.mark.parametrize(
    ("column", "refused"),
    [("masks", {"mie", "mtla", "gaitset"}), ("frames", {"mie", "mtla", "fusion", "appearance"})],
)
def test_a_recipe_says_what_the_dataset_lacks(column, refused, dataset_with):
    dataset = dataset_with(lambda row: row.update({column: ""}))
    for recipe in ("mie", "mtla", "gaitset", "fusion", "appearance"):
        if recipe in refused:
            with pytest.raises(InputError, match=f"needs {column}.*Prepare the dataset with"):
                plan_for(recipe, dataset)
        else:
            assert len(plan_for(recipe, dataset).training) == 60


def test_tracklets_that_are_left_out_are_announced(dataset_with, capsys):
    dataset = dataset_with(lambda row: row.update(masks="") if row["view"] == "0" else None)
    assert len(plan_for("mie", dataset).training) == 40
    assert "Left out 20 train tracklets that have no masks" in capsys.readouterr().err


def test_poor_silhouettes_are_screened_out_and_announced(dataset, capsys):
    lowest = sorted(map(dataset.quality, dataset.in_splits("train")))[10]
    assert len(plan_for("mie", dataset, f"data.min_quality={lowest}").training) == 50
    assert "Left out 10 train tracklets whose quality" in capsys.readouterr().err


@pytest.mark.parametrize(("recipe", "steps"), [("fusion", 3), ("fusion-small", 1)])
def test_fusion_without_any_masks_turns_gait_off(recipe, steps, dataset_with, capsys):
    plan = plan_for(recipe, dataset_with(lambda row: row.update(masks="")))
    assert (plan.description.model.gait_weight, plan.steps) == (0, steps)
    assert "appearance alone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("mie model.backbone=resnet5O", "Did you mean 'resnet50'"),
        ("mie model.backbone=resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("mie model.backbone=test_vit", "Set model.backbone to a ResNet"),
        ("mie model.stripes=5", "Lower model.stripes"),
        ("mtla model.backbone=test_resnet", "needs a ViT"),
        ("mtla model.depth=7", "Lower model.depth"),
        ("mtla model.tokens=99", "Lower model.tokens"),
        ("fusion model.backbone=twins_svt_small data.size=[252,126]", "Change data.size"),
        ("fusion model.stage=40", "cannot run to stage 40"),
    ],
)
def test_a_model_that_cannot_be_built(case, message, dataset):
    with pytest.raises(InputError, match=message):
        plan_for(case, dataset).initial_model()


def test_missing_weights_are_never_replaced_by_random_ones(dataset):
    with pytest.raises(WeightsUnavailable, match=r"model\.weights=random"):
        plan_for("mie model.weights=absent.safetensors", dataset).initial_model()


def test_seen_people_are_recognised_by_footage_not_by_name(dataset, dataset_with):
    description = plan_for("mie", dataset, HELD_OUT).description
    assert seen_test_people(dataset, description) == []
    resplit = dataset_with(lambda row: row.update(split="test", frames=""))
    assert seen_test_people(resplit, description) == [f"{n:03d}" for n in range(1, 11)]
    strangers = {"011": "001", "012": "002", "013": "003"}
    namesakes = dataset_with(
        lambda r: r.update(person=strangers.get(r["person"], "x" + r["person"]))
    )
    assert seen_test_people(namesakes, description) == []


def test_a_view_estimator_is_borrowed_and_left_as_it_is(dataset, dataset_with):
    lender = list(training_events(plan_for("mie", dataset), CPU))[-1].model
    unlabelled = dataset_with(lambda row: row.update(view=""))
    assert plan_for("mie", unlabelled).initial_model().view_estimator is None
    recipe = load_recipe("mie", tiny("mie", "model.view_estimator.source=lender"))
    borrower = list(training_events(plan_training(recipe, unlabelled, lender), CPU))[-1].model
    assert borrower.description.borrowed_footage == sorted(lender.description.seen_footage())
    assert borrower.description.angles == (0, 45, 90)
    estimators = [model.network.view_estimator.state_dict() for model in (borrower, lender)]
    torch.testing.assert_close(*estimators, rtol=0, atol=0)


def test_the_best_checkpoint_is_the_latest_with_the_highest_score(dataset, monkeypatch):
    scores = iter([0.3, 0.5, 0.5, 0.4])
    monkeypatch.setattr(train_loop, "_validate", lambda *_: SimpleNamespace(mAP=next(scores)))
    events = training_events(plan_for("gaitset", dataset, HELD_OUT, "train.steps=4"), CPU)
    assert [e.progress.latest.is_best for e in events if isinstance(e, Checkpoint)] == [
        True,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("every", "message"), [(2, "loss .* at step 4"), (1, "weights .* after step 3")]
)
def test_no_checkpoint_follows_a_non_finite_step(every, message, dataset, monkeypatch):
    rates, step = iter([1e-3, 1e-3, math.nan, 1e-3]), Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, batch, _: step(self, batch, next(rates)))
    plan, saved = plan_for("mie", dataset, "train.steps=4", f"train.checkpoint_every={every}"), []
    with pytest.raises(Diverged, match=message):
        for event in training_events(plan, CPU):
            if isinstance(event, Checkpoint):
                saved.append(event.model.description.step)
    assert saved[-1] == 2
