import re

import pytest

from data_prep.errors import InputError
from data_prep.storage import locate, write_whole
from jobs.recipe import load_recipe
from jobs.settings_files import BUILT_IN
from jobs.tuning.study import load_study
from tests.support import ROOT


def test_files_extend_files_and_overrides_come_last(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: mie\nloss.mse_weight: 2\nseed: 1")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\noptimizer:\n  lr: 5e-4")
    recipe = load_recipe(tmp_path / "mine.yaml", ["seed=3", "model.partitions=[4, 1]"])
    assert (recipe.seed, recipe.optimizer.lr, recipe.loss.mse_weight) == (3, 5e-4, 2)
    assert (recipe.model.partitions, recipe.model.stripes) == ((4, 1), 8)


def test_a_section_that_is_commented_out_changes_nothing(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: mie\nmodel:\n  # stripes: 4\ntrain:\n")
    assert load_recipe(tmp_path / "mine.yaml") == load_recipe("mie")


def test_recipes_and_studies_may_be_on_s3(s3):
    for name, text in {
        "base": "extends: mie\nseed: 7",
        "mine": "extends: ../settings/base.yaml",
        "study": "recipe: mine.yaml\nvariants: {a: }",
    }.items():
        write_whole(locate(f"{s3}/settings/{name}.yaml"), text)
    study = load_study(f"{s3}/settings/study.yaml")
    assert load_recipe(study.recipe) == load_recipe("mie", ["seed=7"])
    with pytest.raises(InputError, match="no built-in recipe and no file"):
        load_recipe(f"{s3}/settings/absent.yaml")


@pytest.mark.parametrize("name", BUILT_IN["recipe"])
def test_a_resolved_recipe_is_a_recipe(name, tmp_path):
    (tmp_path / "resolved.yaml").write_text(load_recipe(name).as_yaml())
    assert load_recipe(tmp_path / "resolved.yaml") == load_recipe(name)


def test_setting_one_length_or_another_model_drops_the_old():
    assert load_recipe("mie-small", ["train.epochs=2"]).train.steps is None
    assert load_recipe("mie", ["train.steps=2"]).train.epochs is None
    assert load_recipe("mie-small", ["train.epochs=null"]) == load_recipe("mie-small")
    assert load_recipe("mie", ["model.name=gaitset"]).model.channels == (32, 64, 128)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stesp=1", "Did you mean 'train.steps'"),
        ("lr=1", "Did you mean 'optimizer.lr'"),
        ("model.partition=[1,1]", "Did you mean 'model.partitions'"),
        ("model.view_estimator.backbon=x", "Did you mean 'model.view_estimator.backbone'"),
        ("model.name=mei", "Did you mean 'mie'"),
        ("model.partitions=8", r"model\.partitions = 8 is not valid"),
        ("model.weights=w.pth", "safetensors"),
        ("optimizer.lr=.nan", r"optimizer\.lr.*finite"),
        ("train.steps=0", r"train\.steps = 0.*greater than 0"),
        ("train.fold=5", "under 5"),
        ("train=3", "train = 3"),
        ("model=gaitset", "Write model.name=gaitset"),
        ("train.batch=8,4", r"'train.batch=\[A,B\]'"),
        ("train.batch=[8]", r"'train.batch=\[A,B\]'"),
        ("seed=2024-13-45", "not valid YAML"),
        ("seed=[1", "not valid YAML"),
        ("seed=!!python/name:os.getcwd", "not valid YAML"),
        ("seed", "not KEY=VALUE"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("mie", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: mie-smal", "'mie-small'"),
        ("extends: r.yaml", "extends itself"),
        ("", "not a recipe"),
    ],
)
def test_bad_files_are_named(text, message, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_the_docs_name_every_key_and_no_other():
    docs = " ".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    named = set(
        re.findall(r"`((?:model|data|augment|loss|optimizer|train|test)\.[a-z_.]+)[`=]", docs)
    )
    keys = {key for name in BUILT_IN["recipe"] for key in load_recipe(name).flattened()} - {"seed"}
    files = {"model.json", "model.onnx", "model.onnx.data", "optimizer.safetensors", "train.txt"}
    assert named - files - {"model.view_estimator"} == keys
