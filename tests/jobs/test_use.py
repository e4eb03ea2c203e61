"""Every way of using a registered model gives the same embeddings."""

import base64
import inspect
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
from packaging.utils import canonicalize_name
from PIL import Image

from data_prep import images
from data_prep.errors import InputError
from jobs.embed import embed
from jobs.export import export
from jobs.packaging import SERVING_NEEDS, SERVING_PACKAGES
from jobs.search import search
from jobs.tracking import Tracker
from reid_models.batch import collate
from reid_models.saved_model import SavedModel
from reid_models.serving import ServedModel
from tests.servers import free_ports, kill_with_children
from tests.support import GAITFUSE, gaitfuse_json, tiny, trained_without_ray

MODELS = ["appearance", "fusion", "gaitset", "mie", "mtla"]


@pytest.fixture(scope="module")
def storage(dataset, tmp_path_factory):
    root = tmp_path_factory.mktemp("storage")
    for name in MODELS:
        model = trained_without_ray(
            name, dataset.path, root, "train.checkpoint_every=9", register=name
        )
        embed(model, dataset.path, root / f"{name}.parquet", precision="float32", storage=root)
    return root


def expected(storage, name):
    return np.array(pq.read_table(storage / f"{name}.parquet")["embedding"][:5].to_pylist())


def files(source, dataset, number, kind):
    folder = source / dataset.labels[number].tracklet.replace("frames", kind)
    return [path.read_bytes() for path in sorted(folder.iterdir())]


def encoded(contents):
    return [base64.b64encode(each).decode() for each in contents]


def outside(storage):
    """A process that knows only the registry."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {
        "cwd": storage,
        "env": os.environ | {"MLFLOW_TRACKING_URI": Tracker(storage).uri, "PATH": path},
    }


@contextmanager
def served(storage, name):
    (port,) = free_ports(1)
    command = ["mlflow", "models", "serve", "-m", f"models:/{name}/1", "--env-manager", "local"]
    server = subprocess.Popen([*command, "--port", str(port)], **outside(storage))
    try:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                if requests.get(f"http://127.0.0.1:{port}/ping").ok:
                    break
            time.sleep(0.2)
        yield lambda body: requests.post(f"http://127.0.0.1:{port}/invocations", json=body)
    finally:
        kill_with_children(server)


LOAD = """
import json, sys, mlflow, pandas
rows, answers = pandas.DataFrame(json.load(sys.stdin)), {}
for name in sys.argv[1:]:
    model = mlflow.pyfunc.load_model(f"models:/{name}/1")
    answers[name] = [model.predict(rows[:count]).tolist() for count in (1, 5)]
print(json.dumps([answers, sorted({"ray", "jobs", "cluster", "av"} & set(sys.modules))]))
"""


@pytest.fixture(scope="module")
def rows(source, dataset):
    return [
        {k: encoded(files(source, dataset, n, k)) for k in ("frames", "masks")} for n in range(5)
    ]


def test_loaded_from_the_registry_without_the_checkout(storage, rows):
    command = [sys.executable, "-c", LOAD, *MODELS]
    output = subprocess.check_output(command, input=json.dumps(rows), text=True, **outside(storage))
    answers, imported = json.loads(output)
    assert imported == []
    for name in MODELS:
        for count, embeddings in zip((1, 5), answers[name], strict=True):
            np.testing.assert_allclose(embeddings, expected(storage, name)[:count], atol=1e-4)


def test_a_server_can_read_the_signatures_of_a_served_model():
    methods = inspect.getmembers(ServedModel, inspect.isfunction)
    signatures = {name: inspect.signature(method) for name, method in methods}
    assert [*signatures["predict"].parameters] == ["self", "model_input"]


def test_a_version_pins_every_package_that_its_code_imports():
    code = "import sys, reid_models.serving; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    own = [name for name in loaded if name.startswith(SERVING_PACKAGES)]
    source = "\n".join(Path(find_spec(name).origin).read_text() for name in own)
    imported = {*re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)}
    foreign = imported - sys.stdlib_module_names - {*SERVING_PACKAGES}
    providers = packages_distributions()
    assert {"torch", "simplejpeg"} <= foreign
    assert {canonicalize_name(providers[name][0]) for name in foreign} <= {*SERVING_NEEDS}


@pytest.mark.server
@pytest.mark.parametrize("name", MODELS)
def test_served_over_http(name, storage, rows):
    frames, masks = rows[0]["frames"], rows[0]["masks"]
    with served(storage, name) as ask:
        for count in (1, 5):
            answer = ask({"dataframe_records": rows[:count]}).json()["predictions"]
            np.testing.assert_allclose(answer, expected(storage, name)[:count], atol=1e-4)
        if name == "appearance":
            mixed = ask({"dataframe_records": [rows[0], rows[1] | {"masks": []}]}).json()
            np.testing.assert_allclose(mixed["predictions"], expected(storage, name)[:2], atol=1e-4)
        for request, cause in [
            ([{"frames": frames, "masks": masks[:3]}], "8 frames and 3 masks"),
            ([{"frames": ["abc"], "masks": masks[:1]}], "not base64"),
            ([{"frames": ["é"], "masks": masks[:1]}], "not base64"),
            ([{"frames": encoded([b"text"]), "masks": masks[:1]}], "frames[0] is unreadable"),
            ([{"frames": [], "masks": []}], "This model needs"),
            ([{"pictures": frames}], "rows with frames or masks"),
            ([{"frames": 3}], "frames"),
            ([], "no tracklet"),
        ]:
            answer = ask({"dataframe_records": request})
            assert (answer.status_code, cause in answer.json()["message"]) == (400, True), (
                answer.text
            )


@pytest.mark.parametrize("name", MODELS)
def test_exported_as_onnx(name, storage, dataset, tmp_path):
    for kind in ("onnx", "safetensors"):
        export(f"models:/{name}/1", tmp_path / kind, format=kind, storage=storage)
    import onnxruntime  # after `export` has turned its telemetry off

    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    inputs = json.loads((tmp_path / "onnx/inputs.json").read_text())["inputs"]
    assert {each.name: each.shape for each in session.get_inputs()} == {
        k: v["shape"] for k, v in inputs.items()
    }
    sample = np.load(tmp_path / "onnx/sample.npz")
    np.testing.assert_allclose(
        session.run(None, {k: sample[k] for k in inputs})[0], sample["embedding"], atol=1e-4
    )

    description = SavedModel.load(tmp_path / "safetensors").description
    reader = description.reader
    clips = reader.clips_to_cover(dataset.footage(0)) if description.test.all_clips else 1
    for count in (1, 5):
        total = 0
        for clip in range(clips):
            batch = collate([reader.fixed(dataset.footage(i), clip, clips) for i in range(count)])
            total += session.run(["summand"], {k: batch.tensors()[k].numpy() for k in inputs})[0]
        total /= np.linalg.norm(total, axis=1, keepdims=True)
        np.testing.assert_allclose(total, expected(storage, name)[:count], atol=1e-4)


def test_an_exported_folder_needs_no_registry_and_takes_any_length(
    storage, source, dataset, tmp_path
):
    result = export("models:/mie/1", tmp_path / "mie", storage=storage)
    assert result.files == ["README.md", "card.json", "model.json", "weights.safetensors"]
    with pytest.raises(InputError, match="new or empty folder"):
        export("models:/mie/1", tmp_path / "mie", storage=storage)
    model = ServedModel.load(tmp_path / "mie")
    frames, masks = (files(source, dataset, 0, kind) for kind in ("frames", "masks"))
    np.testing.assert_allclose(model.embed(frames, masks), expected(storage, "mie")[0], atol=1e-4)
    for length in (1, 400):
        embedding = model.embed((frames * 50)[:length], (masks * 50)[:length])
        assert np.linalg.norm(embedding) == pytest.approx(1)


def test_frames_without_masks_are_segmented(
    storage, source, dataset, segmenter, tmp_path, monkeypatch
):
    export("models:/gaitset/1", tmp_path / "model", storage=storage)
    frames, masks = (files(source, dataset, 4, kind) for kind in ("frames", "masks"))
    made = ServedModel.load(tmp_path / "model").footage("", dict(enumerate(frames)), {})
    pairs = [
        (images.decode_mask(a), images.decode_mask(b))
        for a, b in zip(made.columns["masks"], masks, strict=True)
    ]
    assert np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]) > 0.8
    monkeypatch.setenv("GAITFUSE_SEGMENTER", str(tmp_path))
    with pytest.raises(InputError, match="Give masks"):
        ServedModel.load(tmp_path / "model").embed(frames)


@pytest.mark.parametrize("name", ["fusion", "gaitset"])
def test_search_ranks_as_the_table_does(name, storage, source, dataset):
    walk, table = dataset.labels[0].tracklet, storage / f"{name}.parquet"
    how = {"masks": source / walk.replace("frames", "masks"), "top": 7, "storage": storage}
    result = search(f"models:/{name}/1", table, source / walk, **how)
    vectors = np.array(pq.read_table(table)["embedding"].to_pylist())
    assert result.matches[0].tracklet == walk
    assert [m.similarity for m in result.matches] == pytest.approx(
        sorted(vectors @ vectors[0])[:-8:-1], abs=1e-4
    )
    assert np.asarray(Image.open(result.picture))[200:].std() > 30
    with pytest.raises(InputError, match=f"embedded by models:/{name}/1, not by models:/mie/1"):
        search("models:/mie/1", table, source / walk, **how)
    with pytest.raises(InputError, match="no folder of images"):
        search(f"models:/{name}/1", table, source / "frames/001", storage=storage)


def test_search_starts_no_ray(storage, source, dataset):
    code = "import sys; from jobs.search import search; "
    code += "search(*sys.argv[1:], storage='.'); print('ray' in sys.modules)"
    arguments = ["models:/appearance/1", "appearance.parquet", source / dataset.labels[0].tracklet]
    assert (
        subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=storage) == b"False\n"
    )


@pytest.mark.ray
def test_embedding_on_ray_gives_the_same_table(storage, dataset, tmp_path):
    how = ["--data", dataset.path, "--precision", "float32", "--storage", storage, "--out", "e"]
    gaitfuse_json("embed", "models:/fusion/1", *how, "--workers", 2, cwd=tmp_path)
    shared, alone = (
        pq.read_table(p).to_pydict() for p in (tmp_path / "e", storage / "fusion.parquet")
    )
    np.testing.assert_allclose(shared.pop("embedding"), alone.pop("embedding"), atol=1e-4)
    assert shared == alone


@pytest.mark.ray
def test_two_commands_at_once_on_a_new_storage_folder(dataset, tmp_path):
    arguments = ["train", "gaitset", "--data", dataset.path, "--register", "both", *tiny("gaitset")]
    commands = [
        subprocess.Popen([GAITFUSE, *arguments, "--json"], cwd=tmp_path, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    results = [json.loads(command.communicate(timeout=300)[0]) for command in commands]
    assert sorted(result["model"] for result in results) == ["models:/both/1", "models:/both/2"]
