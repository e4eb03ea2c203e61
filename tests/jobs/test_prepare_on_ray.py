"""`prepare` as a whole command: killed and run again, and with the real segmenter."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from data_prep import images
from data_prep.dataset import Dataset
from data_prep.walkers import write_walkers
from tests.servers import kill_with_children
from tests.support import (
    GAITFUSE,
    gaitfuse,
    gaitfuse_json,
    mask_overlaps,
    unpack,
    write_dataset,
)
from tests.trees import write

pytestmark = pytest.mark.ray


def test_killed_midway_it_resumes_to_the_same_dataset(tmp_path):
    write_walkers(tmp_path / "one", 1, 0, views=(90,), walks=1, frames=500)
    rows = ["person,camera,split,frames,masks"]
    for n in range(64):
        (tmp_path / f"source/{n}").parent.mkdir(exist_ok=True)
        (tmp_path / f"source/{n}").symlink_to(tmp_path / "one")
        rows.append(f"{n},a,train,{n}/frames/001/view090/walk1,{n}/masks/001/view090/walk1")
    write(tmp_path / "source/tracklets.csv", "\n".join(rows))

    command = subprocess.Popen([GAITFUSE, "prepare", "source", "data"], cwd=tmp_path)
    while command.poll() is None and len(list(tmp_path.glob("data/shards/*.parquet"))) < 2:
        time.sleep(0.02)
    kill_with_children(command)
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("data/shards/*.parquet")}
    assert 2 <= len(finished) < 16
    assert "is unfinished" in gaitfuse("inspect", "data", cwd=tmp_path).stderr

    summary = gaitfuse_json("prepare", "source", "data", cwd=tmp_path)
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())
    assert (
        summary["fingerprint"] == write_dataset(tmp_path / "source", tmp_path / "whole").fingerprint
    )
    assert len(list((tmp_path / "data").rglob("*"))) == 16 + 3


def test_real_walkers_without_their_masks_are_segmented(real_data, segmenter, tmp_path):
    """A short form of the benchmark `segment-kth`, with one tracklet from each scene."""
    source = unpack(real_data / "kth-walkers.tar.gz", tmp_path)
    header, *rows = (source / "tracklets.csv").read_text().splitlines()
    chosen = [row for row in rows if row.startswith("person01") and row.endswith("pass1")]
    given = write_dataset(
        write(source / "with.csv", "\n".join([header, *chosen])), tmp_path / "given"
    )
    bare = [row.rpartition(",")[0] for row in chosen[1:]]
    write(source / "without.csv", "\n".join([header, chosen[0], *bare]))
    result = gaitfuse("prepare", source / "without.csv", "made", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.index("will take about") < result.stderr.index("Preparing frames")
    made = Dataset(tmp_path / "made")
    by_model = [i for i in range(len(made)) if made.entry(i)["segmenter"] == segmenter]
    assert len(by_model) == len(chosen) - 1 == 3
    assert np.mean([mask_overlaps(made, given, i, "silhouettes").mean() for i in by_model]) > 0.9
    (kept,) = set(range(len(made))) - set(by_model)
    assert made.entry(kept)["masks_sha256"] == given.entry(kept)["masks_sha256"]


def test_a_real_video_with_its_boxes(real_data, segmenter, tmp_path):
    pets = real_data / "pets09-s2l1"
    whole = gaitfuse_json("prepare", pets, "whole", "--no-segment", cwd=tmp_path)
    assert [whole[key] for key in ("tracklets", "frames", "skipped")] == [19, 4650, 0]
    write(tmp_path / "few.txt", "".join((pets / "gt.txt").read_text().splitlines(True)[:30]))
    folder = shutil.copytree(
        Path(try_to_load_from_cache(segmenter, "config.json")).parent, tmp_path / "sam"
    )
    how = ["--tracks", "few.txt", "--segmenter", folder.name]
    gaitfuse_json("prepare", pets / "vtest.avi", "few", *how, cwd=tmp_path)
    (mask,) = Dataset(tmp_path / "few").footage(0).take({"masks": [0]})["masks"]
    assert 0.2 < (images.decode_mask(mask) > 0).mean() < 0.6


def test_a_segmenter_that_cannot_be_had_is_named_before_any_work(source, tmp_path):
    result = gaitfuse("prepare", source / "frames", "data", "--segmenter", tmp_path, cwd=tmp_path)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert "--no-segment" in result.stderr
    assert list(tmp_path.iterdir()) == []


LOSING_WORKERS = """
import os, pathlib
from cluster.session import ray_session
from data_prep.errors import RunFailed

marker = pathlib.Path("lost").resolve()

def once(number):
    if number == 2 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), 9)
    return 10 * number

with ray_session():
    from data_prep.pipeline import Pool, in_actors
    print(list(in_actors(lambda: once, 4, Pool(2, 1, 0), in_order=True)))
    try:
        list(in_actors(lambda: lambda number: os.kill(os.getpid(), 9), 1, Pool(1, 1, 0)))
    except RunFailed as error:
        print(error)
"""


def test_a_lost_worker_is_replaced_but_not_for_ever(tmp_path):
    output = subprocess.check_output(
        [sys.executable, "-c", LOSING_WORKERS], cwd=tmp_path, text=True, timeout=300
    )
    assert "[0, 10, 20, 30]\n" in output
    assert "lost 3 times in a row" in output
