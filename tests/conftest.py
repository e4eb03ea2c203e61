import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from cluster.session import environment
from data_prep import shards
from data_prep.segmentation import DEFAULT_SEGMENTER
from data_prep.walkers import write_walkers
from tests.servers import seaweedfs
from tests.support import write_dataset


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With GAITFUSE_TEST_STRICT, only the lack of a GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("GAITFUSE_TEST_STRICT") and "gpu" not in item.keywords:
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(autouse=True, scope="session")
def _own_cluster_and_tracker(tmp_path_factory):
    """Tests never touch what the developer's environment points to."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "RAY_ADDRESS",
            "RAY_API_SERVER_ADDRESS",
            "MLFLOW_TRACKING_URI",
            "GAITFUSE_STORAGE",
        ):
            patch.delenv(name, raising=False)
        patch.setenv("GAITFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def prepare(monkeypatch):
    """`prepare` without a segmenter, writing its shards in this process. `written` lists them."""
    from data_prep import pipeline
    from jobs import prepare as job

    def write_here(tasks, reads, dataset):
        for task in tasks:
            shards.write_shards(task, dataset)
            run.written += [int(plan.file[:5]) for plan in task]
            yield sum(map(len, task))

    def run(*arguments, **options):
        run.written = []
        return job.prepare(*arguments, segment=False, **options)

    monkeypatch.setattr(job, "checked_session", nullcontext)
    monkeypatch.setattr(pipeline, "write_shards", write_here)
    return run


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A bucket on a SeaweedFS of our own, with its credentials in the environment."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    with seaweedfs(tmp_path_factory.mktemp("s3")) as server, environment(server.environment):
        yield "s3://bucket"


@pytest.fixture(scope="session")
def segmenter():
    if not try_to_load_from_cache(DEFAULT_SEGMENTER, "model.safetensors"):
        pytest.skip(f"needs `hf download {DEFAULT_SEGMENTER} config.json model.safetensors`")
    return DEFAULT_SEGMENTER


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("GAITFUSE_TEST_DATA"):
        pytest.skip("GAITFUSE_TEST_DATA does not name the folder of real test data")
    return Path(os.environ["GAITFUSE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Ten training and three test people, two walks from each of three views, eight frames each."""
    folder = tmp_path_factory.mktemp("source")
    write_walkers(folder, 10, 3, views=(0, 45, 90), frames=8)
    return folder


@pytest.fixture(scope="session")
def dataset(source, tmp_path_factory):
    return write_dataset(source, tmp_path_factory.mktemp("dataset") / "walkers")


@pytest.fixture
def dataset_with(source, tmp_path):
    """Makes a dataset from the usual source, with each row of its table changed by `edit`."""

    def make(edit):
        header, *lines = (source / "tracklets.csv").read_text().splitlines()
        rows = [dict(zip(header.split(","), line.split(","), strict=True)) for line in lines]
        for row in rows:
            row.update({column: str(source / row[column]) for column in ("frames", "masks")})
            edit(row)
        table = tmp_path / f"table{len(list(tmp_path.iterdir()))}.csv"
        table.write_text("\n".join([header, *(",".join(row.values()) for row in rows)]))
        return write_dataset(table, table.with_suffix(""))

    return make


@pytest.fixture
def footage(source, tmp_path):
    """Copies some people of the usual source, without its table, into a folder of that name."""

    def copy(name, *people):
        for kind in ("frames", "masks"):
            for person in people:
                shutil.copytree(source / kind / person, tmp_path / name / kind / person)
        return tmp_path / name

    return copy
