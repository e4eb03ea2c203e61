"""The commands that start no Ray, and those that are refused before it starts."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from typer.testing import CliRunner

from jobs import embedding, embedding_table
from jobs.cli import app
from jobs.train_loop import training_events
from tests.reid_models.cases import CPU, plan_for
from tests.support import gaitfuse
from tests.trees import write

COMMANDS = ["demo", "prepare", "inspect", "train", "evaluate", "embed", "score"]
COMMANDS += ["tune", "register", "promote", "export", "search"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    list(training_events(plan_for("mie", dataset), CPU))[-1].model.save(folder)
    return folder


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def result_of(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"Example: gaitfuse {command}" in run(command, "--help").stdout


def test_light_commands_import_nothing_heavy():
    code = (
        "import sys, jobs.cli, jobs.score, jobs.inspect, jobs.prepare;"
        "print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train mie-smal --data DATA", "Did you mean 'mie-small'"),
        ("tune mie-smal --data DATA", "Did you mean 'mie-small'"),
        ("train mie --data absent", "gaitfuse prepare SOURCE DATASET"),
        ("train mie --data DATA --init absent", "models:/NAME/VERSION"),
        ("evaluate absent --data DATA", "models:/NAME/VERSION"),
        ("register absent reid", "models:/NAME/VERSION"),
    ],
)
def test_a_mistyped_name_is_refused_without_pytorch(line, message, dataset, tmp_path):
    write(tmp_path / "torch.py", "raise SystemExit('PyTorch was imported')")
    words = [dataset.path if word == "DATA" else word for word in line.split()]
    result = gaitfuse(*words, cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_inspect_counts_and_draws(dataset):
    summary = result_of("inspect", dataset.path)
    assert [summary[key] for key in ("tracklets", "frames", "people", "skipped")] == [
        78,
        624,
        13,
        0,
    ]
    assert summary["splits"]["test"]["tracklets"] == 18
    assert np.asarray(Image.open(summary["contact_sheet"])).std() > 30
    assert "exists" in refusal("inspect", dataset.path, "--sheet", summary["contact_sheet"])


@pytest.mark.parametrize("column", ["frames", "masks"])
def test_inspect_draws_one_modality_alone(column, dataset_with):
    dataset = dataset_with(lambda row: row.update({column: ""}))
    assert result_of("inspect", dataset.path)["splits"]["train"][f"with_{column}"] == 0


def test_names_are_printed_as_text(tmp_path):
    assert "[bold]x" in refusal("inspect", "[bold]x")


def test_embed_then_score_equals_evaluate(model, dataset, monkeypatch):
    monkeypatch.setattr(embedding, "ROWS_AT_ONCE", 7)
    monkeypatch.setattr(embedding_table, "ROWS_READ", 5)
    how = [model, "--data", dataset.path, "--flip", "--all-clips", "--precision", "float32"]
    assert result_of("embed", *how, "--out", "e.parquet")["tracklets"] == 78
    table = pq.read_table("e.parquet")
    assert table["tracklet"].to_pylist() == [label.tracklet for label in dataset.labels]
    assert table["embedding"].type.value_type == pa.float32()
    scores = result_of("score", "e.parquet", "--rerank")
    assert scores == result_of("evaluate", *how, "--rerank") | {"report": None}
    assert scores["options"] == ["all-clips", "flip", "rerank"]
    assert "options: all-clips, flip\n" in run("score", "e.parquet").stdout
    assert "--overwrite" in refusal("embed", *how, "--out", "e.parquet")
    again = result_of("embed", *how, "--out", "e.parquet", "--overwrite", "--split", "test")
    assert again["tracklets"] == 18


def test_test_data_is_refused_or_its_gaps_are_counted(model, dataset_with):
    def evaluating(edit):
        return "evaluate", model, "--data", dataset_with(edit).path

    assert "another camera" in refusal(*evaluating(lambda row: row.update(camera="only")))
    assert "needs masks" in refusal(*evaluating(lambda row: row.update(masks="")))
    scores = result_of(
        *evaluating(lambda row: row.update(masks="") if row["view"] == "0" else None)
    )
    assert (scores["queries"], scores["left_out"]) == (12, 6)


def test_training_people_cannot_be_tested_by_either_route(model, dataset_with):
    data = dataset_with(lambda row: row.update(split="test")).path
    assert "trained or validated on 10" in refusal("evaluate", model, "--data", data)
    result_of("embed", model, "--data", data, "--out", "e.parquet")
    assert "trained or validated on 10" in refusal("score", "e.parquet")


def test_refusals_before_ray_starts(source, dataset, model, tmp_path):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "gaitfuse-runs/runs/taken/mlflow-run-id", "0" * 32)
    train = ["train", "mie-small", "--data", dataset.path]
    for arguments, message in [
        (["prepare", "empty", "data"], "has no images"),
        (["prepare", "absent", "data"], "does not exist"),
        (["prepare", source / "frames/001", "data"], "further out"),
        (["prepare", source, dataset.path], "--overwrite"),
        (["prepare", source, source, "--overwrite"], "is not a dataset"),
        (["prepare", source, "data", "--layout", "tabel"], "Did you mean 'table'"),
        (["train", "mie-small", "--data", "absent"], "gaitfuse prepare SOURCE DATASET"),
        ([*train, "trian.steps=1"], "Did you mean 'train.steps'"),
        ([*train, "train.batch=[16,2]"], "A batch takes 16 people"),
        ([*train, "--workers", 3], "Use --workers 1, 2, 4"),
        ([*train, "--name", "taken"], "Choose another --name"),
        ([*train, "--name", "../up"], "not a usable name"),
        ([*train, "--register", "a/b"], "not a usable name"),
        ([*train, "--protocol", "mars"], "cross-camera"),
        (["evaluate", "absent", "--data", dataset.path], "models:/NAME/VERSION"),
        (["evaluate", "models:/a/1", "--data", dataset.path], "--storage"),
        (["embed", model, "--data", dataset.path, "--out", "e", "--split", "tset"], "'test'"),
        (["score", "absent.parquet"], "gaitfuse embed"),
        (["score", source / "tracklets.csv"], "not an embedding table"),
    ]:
        assert message in refusal(*arguments), arguments
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "gaitfuse-runs"]


def test_a_damaged_or_newer_model_is_named(model, dataset, tmp_path):
    text = (model / "model.json").read_text()
    (tmp_path / "model.json").write_text(text)
    (tmp_path / "weights.safetensors").write_bytes(
        (model / "weights.safetensors").read_bytes()[:-9]
    )
    assert "weights.safetensors is missing, damaged" in refusal(
        "evaluate", ".", "--data", dataset.path
    )
    (tmp_path / "model.json").write_text(text.replace('"format_version": 1', '"format_version": 2'))
    assert "Upgrade gaitfuse" in refusal("evaluate", ".", "--data", dataset.path)


FOREIGN = {
    "tracklet": [1, 2, 3],
    "Person": [7, 7, 8],
    "camera": pa.array(["a", "b", "b"]).dictionary_encode(),
    "split": ["Query", "gallery", "gallery"],
    "embedding": [[1.0, 0.0], [1.0, 2.0], [2.0, 1.0]],
}


def test_score_takes_another_tools_table():
    pq.write_table(pa.table(FOREIGN), "e.parquet")
    scores = result_of("score", "e.parquet")
    assert (scores["mAP"], scores["mAP_trapezoid"], scores["rank1"]) == (0.5, 0.25, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embedding": [[1.0, 0], [np.nan, 0], [0, 1]]}, "embedding of 2"),
        ({"embedding": [[1.0, 0], [1, 0], [1]]}, "embedding of 3"),
        ({"embedding": [None, [1.0], [1]]}, "embedding of 1"),
        ({"embedding": ["a", "b", "c"]}, "list of numbers"),
        ({"Person": [7, None, 8]}, "row 1 has no person"),
        ({"split": ["querry"] * 3}, "Did you mean 'query'"),
        ({"split": ["train"] * 3}, "0 queries"),
    ],
)
def test_score_names_what_is_wrong_with_a_table(change, message):
    pq.write_table(pa.table(FOREIGN | change), "e.parquet")
    assert message in refusal("score", "e.parquet")


def test_the_reference_scores_on_mars_labels(real_data):
    scores = result_of("score", real_data / "protocols/mars-embeddings.parquet")
    assert (scores["queries"], scores["skipped_queries"], scores["gallery"]) == (1980, 0, 11310)
    figures = [
        scores[key] for key in ("mAP", "mAP_trapezoid", "rank1", "rank5", "rank10", "rank20")
    ]
    assert figures == pytest.approx(
        [0.808749, 0.796710, 0.902020, 0.971212, 0.980808, 0.990404], abs=1e-5
    )
