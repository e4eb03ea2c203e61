import os
from pathlib import Path

import pytest
import torch

from data_prep.walkers import write_walkers
from tests.support import write_dataset


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="session")
def _own_cluster_and_tracker():
    """Tests never touch what the developer's environment points to."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "GAITFUSE_STORAGE"):
            patch.delenv(name, raising=False)
        yield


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
