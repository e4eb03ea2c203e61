"""Study files, the choice of trials, and reports, without Ray."""

import csv
import io

import numpy as np
import pytest

from data_prep.errors import InputError
from jobs.markup import csv_table, latex_table, markdown_table
from jobs.recipe import load_recipe
from jobs.settings_files import BUILT_IN
from jobs.train_setup import Setup
from jobs.tune import tune
from jobs.tuning import reports
from jobs.tuning.context import _identity
from jobs.tuning.ledger import Ledger, Trial
from jobs.tuning.proposals import Grid, Search
from jobs.tuning.sampler import Sampler
from jobs.tuning.study import load_study
from reid_models.intervals import lead
from reid_models.models.base import Context
from reid_models.scores import Scores
from tests.jobs.test_benchmarks import Page
from tests.support import tiny
from tests.trees import write

SEARCH = """
recipe: gaitset
vary:
  optimizer.name: {choices: [adam, sgd]}
  optimizer.momentum: {range: [0, 1], when: {optimizer.name: sgd}}
  optimizer.lr: {range: [1e-5, 1e-1], log: true}
  data.silhouettes: {range: [2, 5]}
  train.batch: {choices: [[4, 2], [64, 2]]}
"""


def setup_for(dataset, *overrides):
    return Setup.of(
        "gaitset", dataset.path, tiny("gaitset", *overrides), None, None, 1, "cpu", None, None
    )


def played(proposals, ledger, count, score):
    """Trials that are scored by a formula, in place of training."""
    while len(ledger.trials) < count and (proposal := proposals.next(ledger)):
        trial, plan = proposal
        trial.state, trial.score = "finished", score(plan.recipe)
        ledger.trials.append(trial)
    return ledger


def closeness(recipe):
    return 1 - abs(np.log10(recipe.optimizer.lr) + 2) / 4


@pytest.mark.parametrize("name", BUILT_IN["study"])
def test_every_value_of_a_built_in_study_gives_a_recipe(name):
    study = load_study(name)
    base = load_recipe(study.recipe).changed(study.settings)
    assert name.endswith("-small") == study.recipe.endswith("-small")
    assert f"{name.removesuffix('-small')}-small" in BUILT_IN["study"]
    changes = [{k: v} for k, each in study.vary.items() for v in each.choices or each.range]
    recipes = [base.changed(change) for change in changes + list(study.variants.values())]
    assert len({recipe.as_yaml() for recipe in recipes}) > 2
    if study.variants and name != "mtla-length-small":
        assert recipes[0] == base
    for recipe in recipes if name.endswith("-small") else ():
        recipe.model.build(Context(recipe.data, people=4))


def test_a_search_starts_untuned_keeps_to_its_space_and_follows_the_scores(dataset, tmp_path):
    search = Search(load_study(write(tmp_path / "s.yaml", SEARCH)), setup_for(dataset), None)
    ledger = played(search, Ledger(identity={}), 30, closeness)
    first, *others = (trial.params for trial in ledger.trials)
    assert search.setup.recipe.changed(first) == search.setup.recipe
    assert all(("optimizer.momentum" in p) == (p["optimizer.name"] == "sgd") for p in others)
    assert {type(p["data.silhouettes"]) for p in others} == {int}
    assert any(0 < p.get("optimizer.momentum", 0) < 1 for p in others)
    assert {tuple(p["train.batch"]) for p in others} == {(4, 2)}
    assert ledger.refused and all("takes 64 people" in each.reason for each in ledger.refused)
    assert np.mean([t.score for t in ledger.trials[20:]]) > 0.8  # drawn at random, 0.69
    assert next(iter(search.sampler.importance(ledger))) == "optimizer.lr"

    played(search, Ledger(identity={}), 7, closeness).save(tmp_path)
    assert played(search, Ledger.open(tmp_path, {}), 12, closeness).trials == ledger.trials[:12]


def test_a_decisive_choice_is_found_important_in_eight_trials():
    sampler, ledger = (
        Sampler(load_study("mie-small"), load_recipe("mie-small")),
        Ledger(identity={}),
    )
    for number, noise in enumerate(np.random.default_rng(0).normal(0, 0.05, 8)):
        params = next(sampler.draws(ledger))
        score = params["model.partitions"][0] / 8 + noise
        ledger.trials.append(Trial(number=number, params=params, state="finished", score=score))
    assert sampler.importance(ledger)["model.partitions"] > 0.5


def test_a_small_space_is_used_up_without_repeats(dataset, tmp_path):
    study = load_study(write(tmp_path / "s", "recipe: gaitset\nvary: {seed: {choices: [0, 1, 2]}}"))
    ledger = played(Search(study, setup_for(dataset), None), Ledger(identity={}), 9, closeness)
    assert sorted(trial.params["seed"] for trial in ledger.trials) == [0, 1, 2]


def test_screening_cannot_change_who_is_validated(dataset, tmp_path):
    lowest = float(np.median([dataset.quality(i) for i in dataset.in_splits("train")])) - 0.002
    text = f"recipe: gaitset\nvary: {{data.min_quality: {{choices: [{lowest}]}}}}"
    search = Search(load_study(write(tmp_path / "s", text)), setup_for(dataset), None)
    _, plan = search.next(played(search, Ledger(identity={}), 1, closeness))
    assert len(plan.training) < len(search.base.training)
    assert plan.validation == search.base.validation


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SEARCH.replace("optimizer.lr", "optimiser.lr"), {}, "Did you mean 'optimizer.lr'"),
        (SEARCH.replace("log:", "logs:"), {}, "Did you mean 'log'"),
        (SEARCH.replace("[1e-5", "[0"), {}, "above 0"),
        (SEARCH.replace("when: {optimizer.name", "when: {train.batch"), {}, "further down"),
        (SEARCH + "  train.fold: {choices: [0, 1]}", {}, "change the measure"),
        (SEARCH + "settings: {train.validation: none}", {}, "judged on validation"),
        (SEARCH + "variants: {a: {}}", {}, "either"),
        (SEARCH, {"seeds": 2}, "are for grids"),
        ("recipe: gaitset\nvariants: {a: , b: {loss.margin: -1}}", {}, "variant 'b' cannot"),
        ("recipe: gaitset\nvariants: {a: }", {"register": "x"}, "nothing may be chosen"),
        (SEARCH + "  train: {choices: [{fold: 1}]}", {}, "change the measure"),
        ("recipe: gaitset\nvariants: {a: {seed: 1}}", {}, "Use --seeds"),
        ("recipe: gaitset\nvariants: {a: {train: {epochs: 1}}}", {}, "out of the command line"),
        ("recipe: gaitset\nvary: {seed: {choices: [1], when: {loss.margin: 9}}}", {}, "nothing"),
        ("extends: mie-smal", {}, "Did you mean 'mie-small'"),
        ("", {}, "is not a study"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(text, options, message, dataset, tmp_path):
    settings = [each for each in tiny("gaitset") if not each.startswith("train.batch")]
    with pytest.raises(InputError, match=message):
        tune(
            write(tmp_path / "s.yaml", text),
            dataset.path,
            settings,
            storage=tmp_path / "runs",
            **options,
        )
    assert not (tmp_path / "runs").exists()


def test_a_study_goes_on_only_as_it_was(tmp_path):
    Ledger(identity={"train.steps": 3}).save(tmp_path)
    with pytest.raises(InputError, match=r"another train\.steps"):
        Ledger.open(tmp_path, {"train.steps": 4})


def test_a_study_may_go_on_with_what_fits_it_to_other_hardware(dataset):
    first, smaller, longer = (
        _identity(load_study("mie-small"), setup_for(dataset, setting), [None])
        for setting in ("train.accumulate=1", "train.accumulate=2", "train.steps=9")
    )
    assert first == smaller != longer


def test_a_key_whose_condition_is_never_met_is_announced(tmp_path, capsys):
    study = load_study(write(tmp_path / "s.yaml", SEARCH))
    study.check_search(load_recipe("gaitset"))
    assert capsys.readouterr().err == ""
    study.without({"optimizer.name"}).check_search(load_recipe("gaitset", ["optimizer.name=adam"]))
    assert "optimizer.momentum is not varied" in capsys.readouterr().err


def finished(number, by_person, **fields):
    fields |= {"params": {"optimizer.name": "<b>$x"}, "planned_steps": 2, "steps": 2}
    fields |= {"score": np.mean(by_person), "curve": [(2, np.mean(by_person))]}
    people = dict(zip("abcd", by_person, strict=True))
    return Trial(number=number, state="finished", mAP_by_person=people, **fields)


@pytest.mark.parametrize(
    ("gaps", "is_noise"), [([0.3, -0.1, 0.2, 0], True), ([0.1, 0.11] * 2, False)]
)
def test_the_report_says_what_is_within_noise(gaps, is_noise, tmp_path):
    untuned = np.array([0.2, 0.4, 0.6, 0.8])
    ledger = Ledger(identity={}, trials=[finished(0, untuned), finished(1, untuned + gaps)])
    study = load_study(write(tmp_path / "s.yaml", SEARCH))
    files = reports.search_report("x", study, ledger, Sampler(study, load_recipe("gaitset")))
    page = Page(write(tmp_path / "r.html", files["report.html"]))
    assert f"Of the 1 other finished trials, {int(is_noise)} are within noise" in page.text
    assert "<b>$x" in page.text
    assert all(address.startswith("data:image/png") for address in page.addresses)


def test_a_lead_is_the_paired_t_interval():
    found = lead({"a": 0.5, "b": 0.7, "c": 0.9}, {"c": 0.6, "b": 0.5, "a": 0.4})
    reach = 4.302653 * 0.1 / np.sqrt(3)
    assert (found.mean, found.low, found.high) == pytest.approx((0.2, 0.2 - reach, 0.2 + reach))


def test_a_grid_averages_splits_and_then_seeds(dataset, tmp_path):
    study = load_study(
        write(tmp_path / "s", "recipe: gaitset\nvariants: {a: , =b: {loss.margin: 1}}")
    )
    assert [(c.seed, c.variant) for c in Grid(study, setup_for(dataset), [None], 2).cells] == [
        (0, "a"), (0, "=b"), (1, "a"), (1, "=b"),
    ]  # fmt: skip
    ledger = Ledger(identity={"--split": [0, 1]})
    for variant, seed, values in [
        ("a", 0, [0.1, 0.3]),
        ("a", 1, [0.3, 0.5]),
        ("=b", 0, [0.5, 0.7]),
        ("=b", 1, [0.9]),
    ]:
        for split, value in enumerate(values):
            test = Scores(*[value] * 6, "p", [], 1, 0, 1, {f"{split}": value})
            ledger.trials.append(
                finished(0, [0] * 4, variant=variant, seed=seed, split=split, test=test)
            )
    files = reports.grid_report("x", study, ledger)
    assert "| a | 2 | 30.0 ± 14.1 |" in files["table.md"].decode()
    assert r"a & 2 & 30.0 $\pm$ 14.1 &" in files["table.tex"].decode()
    _, second = csv.DictReader(io.StringIO(files["table.csv"].decode()))
    assert (second["variant"], second["seeds"]) == ("'=b", "1")
    assert [float(second[key]) for key in ("mAP", "lead")] == pytest.approx([0.6, 0.3])


def test_users_text_stays_text_in_every_table():
    rows = [["a|b_<i>", r"\input{x} 5%"]]
    assert markdown_table(["", ""], rows).endswith(r"| a\|b\_\<i\> | \\input{x} 5% |")
    assert r"\textbackslash{}input\{x\} 5\% \\" in latex_table(["", ""], rows)
    assert csv_table(["@a"], [["-1+2"], [-1.0]]) == "'@a\n'-1+2\n-1.0\n"
