"""Faults that users of other tools have reported. docs/development.md lists the other tests."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from data_prep.footage import load_footage
from data_prep.images import encode_frame
from data_prep.labels import Labels
from data_prep.layouts import source as listing
from reid_models.embedder import Embedder
from reid_models.losses import batch_hard_triplet, pairs
from reid_models.prefetch import prefetch
from reid_models.protocols import TestOptions
from tests.reid_models.cases import CPU, plan_for
from tests.support import ROOT, cross_camera, write_dataset
from tests.trees import write


def test_junk_is_no_wrong_answer_and_an_unmatched_query_is_counted():
    rows = ["a 1 query", "-1 2 junk", "0 2 gallery", "a 2 gallery", "b 1 query"]
    angles = np.array([0, 0.1, 0.2, 0.3, 2])
    embeddings = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    scores = cross_camera([Labels("", *row.split()) for row in rows], embeddings)
    assert (scores.mAP, scores.queries, scores.skipped_queries) == (0.5, 1, 1)


def test_a_long_tracklet_is_embedded_a_few_clips_at_a_time(dataset):
    plan, sizes = plan_for("appearance", dataset), []
    network = plan.initial_model()
    network.register_forward_pre_hook(lambda _, batch: sizes.append(batch[0].frames.shape[:2]))
    frame = encode_frame(np.zeros((16, 8, 3), np.uint8))
    footage = load_footage("", dict.fromkeys(range(920), frame), {}, {})  # MARS's longest
    Embedder(network, plan.description.reader, TestOptions(all_clips=True), CPU, "float32")(
        [footage]
    )
    frames = [clips * length for clips, length in sizes]
    assert (sum(frames), max(frames)) == (920, 16)


NUMBERING = """
import sys
from data_prep.dataset import Dataset
from tests.reid_models.cases import plan_for
batches = plan_for("gaitset", Dataset(sys.argv[1]), "train.validation=held-out").batches()
print(batches.by_class, batches.members(0))
"""


def test_every_process_numbers_the_people_alike(dataset):
    batches = plan_for("gaitset", dataset, "train.validation=held-out").batches()
    command, other = [sys.executable, "-c", NUMBERING, dataset.path], {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | other, text=True)
    assert printed == f"{batches.by_class} {batches.members(0)}\n"


def test_triplets_with_uneven_positives():
    """On a line: three clips of one person, two of another, and one alone."""
    places = torch.tensor([0.0, 1, 4, 3, 9, 20]).view(6, 1, 1).requires_grad_()
    loss = batch_hard_triplet(places, *pairs(torch.tensor([0, 0, 0, 1, 1, 2]), None), 0.5)
    farthest_own, nearest_other = [4, 3, 4, 6, 6, 0], [3, 2, 1, 1, 5, 11]
    expected = (np.subtract(farthest_own, nearest_other) + 0.5).clip(0).mean()
    assert loss.item() == pytest.approx(expected)
    assert torch.autograd.grad(loss, places)[0].abs().sum() > 0


def test_the_next_batch_is_made_while_this_one_is_in_use():
    made = [threading.Event() for _ in range(4)]
    batches = prefetch(lambda step: made[step].set() or torch.empty(0), range(4), CPU)
    next(batches)
    assert made[2].wait(timeout=30)


def test_frames_come_in_time_order_and_a_bad_one_is_read_once(tmp_path, monkeypatch):
    for number in [10, 2, 1, *range(11, 40)]:
        frame = encode_frame(np.full((16, 8, 3), number, np.uint8)) if number != 11 else b"bad"
        write(tmp_path / f"源/Zoë/{number}.JPG", frame)
    write(tmp_path / "源/tracklets.csv", "person,camera,split,frames\n007,a,train,Zoë")
    read, asked = listing.read_files, []
    monkeypatch.setattr(listing, "read_files", lambda *a: asked.extend(a[1]) or read(*a))
    dataset = write_dataset(tmp_path / "源", tmp_path / "data")
    assert dataset.footage(0).take({"frame_numbers": range(4)})["frame_numbers"] == [1, 2, 10, 12]
    assert (asked.count("11.JPG"), len(dataset.manifest.skipped)) == (1, 1)


def test_the_docs_name_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/development.md").read_text()))
    code = "".join(map(Path.read_text, (ROOT / "tests").rglob("test_*.py")))
    assert len(named) >= 12
    assert named <= set(re.findall(r"def (test_\w+)", code))
