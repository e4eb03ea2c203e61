"""Model cards, promotion and fine-tuning."""

import json

import numpy as np
import pytest
import torch

from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.walkers import write_walkers
from jobs import promote as promotion
from jobs import train_setup
from jobs.evaluate import evaluate
from jobs.model_source import load_model
from jobs.promote import promote
from jobs.register import register
from jobs.tracking import Tracker
from jobs.train_loop import training_events
from jobs.train_setup import Setup
from reid_models.thresholds import thresholds
from tests.reid_models.cases import CPU
from tests.support import tiny, trained_without_ray, write_dataset
from tests.trees import write

ONCE = "train.checkpoint_every=1000"


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    """Other people with the same names, seen from other views."""
    folder = tmp_path_factory.mktemp("strangers")
    write_walkers(folder, 10, 2, views=(20, 160), walks=1, frames=4, seed=1)
    return write_dataset(folder, folder / "data")


@pytest.fixture(scope="module")
def storage(dataset, tmp_path_factory):
    """Version 1 is untrained, 2 is trained, and 3 has trained on the validation people too."""
    root = tmp_path_factory.mktemp("storage")
    for settings in (
        ["optimizer.lr=1e-12"],
        ["optimizer.lr=1e-2", "train.steps=80"],
        ["train.validation=none"],
    ):
        trained_without_ray("gaitset", dataset.path, root, ONCE, *settings, register="reid")
    return root


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_are_those_of_counting_every_pair(seed):
    rng = np.random.default_rng(seed)
    labels = [Labels("", str(n % 10), str(n % 3), "") for n in range(60)]
    vectors = rng.normal(size=(10, 4))[np.arange(60) % 10] + rng.normal(size=(60, 4))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = [(labels[i], labels[j], vectors[i] @ vectors[j]) for i in range(60) for j in range(i)]
    others = np.array([s for a, b, s in pairs if a.person != b.person])
    own = np.array([s for a, b, s in pairs if a.person == b.person and a.camera != b.camera])
    found = thresholds(labels, vectors)
    assert [each.false_accept_rate for each in found] == [0.1, 0.01]  # of 1,620 pairs
    for each in found:
        assert (others > each.similarity + 1e-12).sum() == int(each.false_accept_rate * 1620)
        assert each.true_accept_rate == np.mean(own > each.similarity)


def test_a_version_carries_its_card(storage, dataset):
    tested = evaluate("models:/reid/2", dataset.path, storage=storage)
    run = load_model("models:/reid/2", storage).run
    result = register(run.id, "carded", terms="Staff only | <b>", storage=storage)
    card = json.loads(load_model(result.model, storage).card)
    assert (result.model, card) == ("models:/carded/1", result.card)
    assert (card["dataset_fingerprint"], card["protocols"]) == (
        dataset.fingerprint,
        ["cross-camera"],
    )
    assert card["test_scores"][f"{dataset.fingerprint[:8]}/cross-camera/mAP"] == tested.mAP
    assert (card["validation"]["people"], card["segmenter"]) == (2, "facebook/sam2.1-hiera-tiny")
    version = Tracker(storage).client.get_model_version("carded", "1")
    assert r"Staff only \| \<b\>" in version.description


def test_thresholds_never_come_from_people_that_were_trained_on(storage, strangers):
    found = load_model("models:/reid/3", storage)
    assert json.loads(found.card)["validation"] is None
    assert "trained on 2 of the validation people" in json.loads(found.card)["why_no_validation"]
    card = register(found.run.id, "calibrated", data=strangers.path, storage=storage).card
    assert card["validation"]["dataset_fingerprint"] == strangers.fingerprint


def test_an_alias_moves_only_to_a_version_that_is_no_worse(storage):
    def holder():
        return load_model("models:/reid@champion", storage).address[-1]

    assert promote("reid", 1, storage=storage).previous is None
    better = promote("reid", 2, storage=storage)
    assert (holder(), better.mAP["models:/reid/2"] > better.mAP["models:/reid/1"]) == ("2", True)
    for version, message in [
        (1, "Version 1 is worse"),
        (3, "reid/3 was trained on 2"),
        (9, "newest"),
    ]:
        with pytest.raises(InputError, match=message):
            promote("reid", version, storage=storage)
    assert holder() == "2"
    assert promote("reid", 3, force=True, storage=storage).reason.startswith("Forced")
    with pytest.raises(InputError, match="reid/3 was trained on 2"):  # now as the holder
        promote("reid", 2, storage=storage)


def test_versions_are_compared_on_the_people_whom_neither_was_trained_on(
    storage, dataset_with, capsys
):
    held_out = load_model("models:/reid/2", storage).model.description.validated_on
    trained = next(iter(load_model("models:/reid/2", storage).model.description.trained_on))

    def scores(alias, people):
        data = dataset_with(lambda row: row.update(split="val") if row["person"] in people else 0)
        promote("reid", 1, alias=alias, storage=storage)
        return promote("reid", 2, alias=alias, data=data.path, storage=storage).mAP

    assert scores("mixed", [*held_out, trained]) == scores("clean", held_out)
    assert "trained on 1 of the validation people, who are left out" in capsys.readouterr().err


def test_an_alias_that_moved_meanwhile_is_left_alone(storage, monkeypatch):
    promote("reid", 1, alias="raced", storage=storage)
    compare, client = promotion._compared, Tracker(storage).client

    def overtaken(*arguments):
        client.set_registered_model_alias("reid", "raced", "3")
        return compare(*arguments)

    monkeypatch.setattr(promotion, "_compared", overtaken)
    with pytest.raises(InputError, match="Another command moved"):
        promote("reid", 2, alias="raced", storage=storage)


def fine_tuning(recipe, data, parent, *overrides):
    settings = ["train.batch=[4,2]", "train.steps=2", "train.whitening_batches=2", *overrides]
    setup = Setup.of(recipe, data.path, settings, None, parent, 1, "cpu", None, None)
    return setup.plan(setup.recipe, None)


def parent_in(folder, recipe, dataset):
    setup = Setup.of(recipe, dataset.path, tiny(recipe, ONCE), None, None, 1, "cpu", None, None)
    *_, last = training_events(setup.plan(setup.recipe, None), CPU)
    last.model.save(folder)
    return last.model


@pytest.mark.parametrize("recipe", ["appearance", "fusion", "gaitset", "mie", "mtla"])
def test_a_child_starts_as_its_parent_and_inherits_whom_it_saw(
    recipe, dataset, strangers, tmp_path
):
    parent = parent_in(tmp_path, recipe, dataset)
    plan = fine_tuning(recipe, strangers, tmp_path, "train.validation=none")
    assert (plan.recipe.data, plan.description.parent) == (parent.description.data, str(tmp_path))
    own, theirs = plan.initial_model().state_dict(), parent.network.state_dict()
    changed = [name for name in own if not torch.equal(own[name], theirs[name])]
    assert all("classifier" in name for name in changed)
    assert len(plan.description.training_data) == 2
    assert plan.description.seen_footage() > parent.description.seen_footage()
    assert plan.description.training_footage().isdisjoint(parent.description.validation_footage())
    assert list(training_events(plan, CPU))[-1].model.description.step == 2


def test_frozen_layers_keep_their_weights_and_statistics(dataset, strangers, tmp_path):
    parent = parent_in(tmp_path, "mie", dataset).network.state_dict()
    plan = fine_tuning("mie", strangers, tmp_path, "train.freeze=[gait, '*.layer[12]']")
    child = list(training_events(plan, CPU))[-1].model.network.state_dict()
    kept = {name for name in child if torch.equal(child[name], parent[name])}
    frozen = {n for n in child if n.startswith("gait.") or ".layer1." in n or ".layer2." in n}
    assert frozen <= kept
    assert not [name for name in kept if name.startswith("appearance.network.layer3")]


def test_without_views_a_child_keeps_its_parents_estimator(dataset, dataset_with, tmp_path):
    parent = parent_in(tmp_path / "parent", "mie", dataset)
    plan = fine_tuning("mie", dataset_with(lambda row: row.update(view="")), tmp_path / "parent")
    child = list(training_events(plan, CPU))[-1].model
    torch.testing.assert_close(
        *(m.network.view_estimator.state_dict() for m in (child, parent)), rtol=0, atol=0
    )
    assert child.description.angles == (0, 45, 90)


def test_a_child_takes_no_other_estimator_than_its_parents(dataset, tmp_path):
    parent_in(tmp_path, "mie", dataset)
    with pytest.raises(InputError, match=r"Unset model\.view_estimator\.source"):
        fine_tuning("mie", dataset, tmp_path, "model.view_estimator.source=other")


def test_a_frozen_backbone_can_be_thawed_in_a_child(dataset, strangers, tmp_path):
    parent = parent_in(tmp_path, "fusion-small", dataset).network.state_dict()
    plan = fine_tuning("fusion-small", strangers, tmp_path, "model.freeze_backbone=false")
    child = list(training_events(plan, CPU))[-1].model.network.state_dict()
    assert any(not torch.equal(child[n], parent[n]) for n in parent if n.startswith("appearance."))


def test_a_whitening_that_was_never_fitted_cannot_be_frozen(dataset, tmp_path):
    parent_in(tmp_path, "fusion", dataset)
    settings = "model.whitening_rank=3", "train.freeze=[whitenings]"
    with pytest.raises(InputError, match="never fitted"):
        list(training_events(fine_tuning("fusion", dataset, tmp_path, *settings), CPU))


@pytest.mark.parametrize(
    ("recipe", "setting", "message"),
    [
        ("mie", "seed=0", "names a gaitset model"),
        ("gaitset", "model.strip_width=4", "no weights that fit gaitset.projections"),
        ("gaitset", "train.freeze=[gaitset.frame_stage]", "Did you mean 'gaitset.frame_stages'"),
        ("gaitset", "train.freeze=[gaitset]", "nothing to train"),
    ],
)
def test_fine_tuning_that_cannot_work(recipe, setting, message, dataset, tmp_path):
    parent_in(tmp_path, "gaitset", dataset)
    with pytest.raises(InputError, match=message):
        fine_tuning(recipe, dataset, tmp_path, setting).initial_model()


def test_terms_stay_with_the_data_that_they_were_stated_for(storage, strangers):
    parent = register(
        load_model("models:/reid/2", storage).run.id, "p", terms="Research", storage=storage
    )
    child = trained_without_ray("gaitset", strangers.path, storage, ONCE, init=parent.model)
    card = register(child, "c", terms="Any use", storage=storage).card
    assert [use["terms"] for use in card["training_data"]] == ["Any use", "Research"]
    assert card["parent"] == "models:/p/1"


def test_stated_terms_replace_the_pointer_to_a_benchmarks_makers(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(train_setup, "BENCHMARKS", [dataset.manifest.layout])
    model = trained_without_ray("gaitset", dataset.path, tmp_path, ONCE)
    unstated, stated = (
        register(model, "r", terms=terms, storage=tmp_path).card["training_data"][0]["terms"]
        for terms in (None, "Licensed to us")
    )
    assert (unstated.startswith("Those of the makers"), stated) == (True, "Licensed to us")


def test_a_recipe_file_has_the_last_word_over_the_parent(dataset, strangers, tmp_path):
    parent = parent_in(tmp_path, "fusion", dataset).network.state_dict()
    own = write(
        tmp_path / "own.yaml", "extends: fusion\ndata.silhouettes: 5\nmodel.whitening_rank: 3"
    )
    plan = fine_tuning(own, strangers, tmp_path)
    assert (plan.recipe.data.silhouettes, plan.recipe.data.size) == (5, (64, 32))
    assert len(plan.initial_model().whitenings["triplet"].damping) == 3
    *_, last = training_events(
        fine_tuning("fusion", strangers, tmp_path, "train.freeze=[whitenings]"), CPU
    )
    child = last.model.network.state_dict()
    assert all(torch.equal(child[name], parent[name]) for name in child if "whitenings" in name)
