"""Small inputs that stand for huge ones are refused at once."""

import base64
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from data_prep import images, segmentation
from data_prep.errors import InputError
from data_prep.footage import load_footage
from jobs.recipe import load_recipe
from jobs.tuning.study import load_study
from reid_models import serving
from reid_models.saved_model import SavedModel
from tests.reid_models.cases import plan_for
from tests.trees import write


def nested(template):
    lines = [f"a{n}: &a{n} " + template.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize("load", [load_recipe, load_study])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nested("[{}]"), "over the limit"),
        (nested("{{<<: [{}]}}"), "over the limit"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(999)),
            "32 levels",
        ),
        ("model: &a {gaitset: *a}", "contains itself"),
        ("&a [*a]", "contains itself"),
        ("a: " + "[" * 5_000 + "]" * 5_000, "32 levels"),
        ("#" * 100_001, "100,000 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_yaml_that_grows_is_refused(load, text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path / "file.yaml", text))


def test_overrides_have_the_same_limits_and_plain_aliases_work(tmp_path):
    for override in ("seed=&a [*a]", "a." * 5_000 + "a=1"):
        with pytest.raises(InputError, match=r"contains itself|200 characters"):
            load_recipe("mie", [override])
    with pytest.raises(InputError, match="200 characters"):
        load_recipe(write(tmp_path / "file.yaml", f"? {'k' * 30_000}\n: {{a: 1}}"))
    text = "extends: mie\ntrain: {batch: [&n 4, *n], <<: {steps: *n}}"
    train = load_recipe(write(tmp_path / "file.yaml", text)).train
    assert (train.batch, train.steps) == ((4, 4), 4)


@pytest.fixture(scope="module")
def served(dataset):
    plan = plan_for("fusion", dataset)
    return serving.ServedModel(SavedModel(plan.description, plan.initial_model().eval()))


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_a_request_is_measured_before_it_is_decoded(served, monkeypatch):
    huge = images.encode_mask(np.zeros((6300, 6300), np.uint8))
    monkeypatch.delattr(images, "_decode")
    with pytest.raises(InputError, match="1,270,080,000 pixels, over the limit"):
        served.embed([huge] * 32)
    text = base64.b64encode(huge).decode()
    for rows, message in [([[text]] * 32, "pixels"), ([[""]] * 5_000, "tracklets")]:
        with pytest.raises(InputError, match=f"{message}, over the limit"):
            served.predict(pd.DataFrame({"frames": rows}))
    with pytest.raises(InputError, match="images, over the limit"):
        served.embed([b""] * 200_001)


def test_memory_does_not_grow_with_the_number_of_large_images(served, monkeypatch):
    large = images.encode_mask(np.zeros((4000, 4000), np.uint8))  # 48 MB in colour
    monkeypatch.setitem(vars(served), "_segment", lambda crops: [each[..., 0] for each in crops])
    monkeypatch.setattr(segmentation, "MOST_PIXELS", 2**16)
    assert peak_megabytes(lambda: served.embed([large] * 12)) < 4 * 48


def test_a_mask_of_one_long_line_is_not_scaled_up():
    line = images.encode_mask(np.full((1, 900_000), 255, np.uint8))
    assert peak_megabytes(lambda: load_footage("", {}, {0: line}, {})) < 20
