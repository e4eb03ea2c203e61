"""The readers of MARS, iLIDS-VID, PRID2011, CCVID and CASIA-A."""

import gzip
import json
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.io import loadmat, savemat

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts import read_source
from tests.support import unpack
from tests.trees import write


def labels_in(source):
    return [tracklet.labels for tracklet in source.tracklets]


def mars_tree(root, tables, queries, every_image=True):
    (root / "info").mkdir(parents=True)
    savemat(root / "info/query_IDX.mat", {"query_IDX": queries})
    for part, rows in tables.items():
        savemat(root / f"info/tracks_{part}_info.mat", {f"track_{part}_info": rows})
        names, counts = [], Counter()
        for first, last, identity, camera in np.asarray(rows).tolist():
            person = "00-1" if identity < 0 else f"{identity:04d}"
            counts[person] += 1
            stem = f"{person}C{camera}T{counts[person]:04d}"
            names += [f"{stem}F{frame:03d}.jpg" for frame in range(1, last - first + 2)]
        write(root / f"info/{part}_name.txt", "\r\n".join(names) + "\r\n")
        for name in names if every_image else {name[:4]: name for name in names}.values():
            write(root / f"bbox_{part}" / name[:4] / name)
    return root


@pytest.fixture
def small_mars(tmp_path):
    test = [[1, 2, -1, 1], [3, 4, 0, 1], [5, 7, 2, 1], [8, 9, 2, 3]]
    return mars_tree(
        tmp_path / "MARS", {"train": [[1, 3, 1, 1], [4, 5, 1, 2]], "test": test}, [[3]]
    )


def test_the_real_mars_tables(real_data, tmp_path):
    info = real_data / "protocols/mars-info"
    tables = {
        part: loadmat(info / f"tracks_{part}_info.mat")[f"track_{part}_info"]
        for part in ("train", "test")
    }
    mars_tree(tmp_path, tables, loadmat(info / "query_IDX.mat")["query_IDX"], every_image=False)
    source = read_source(tmp_path)
    splits = Counter(label.split for label in labels_in(source))
    assert (splits["train"], splits["test"], splits["test"] + splits["gallery"]) == (
        8298,
        1980,
        11310,
    )
    assert sum(map(len, source.tracklets)) == 509_914 + 681_089
    assert len({label.person for label in labels_in(source) if label.split == "test"}) == 626
    reference = pq.read_table(real_data / "protocols/mars-embeddings.parquet").to_pydict()
    assert [(x.camera, x.split) for x in labels_in(source)[8298:]] == [
        *zip(reference["camera"], reference["split"], strict=True)
    ]


def test_mars_with_or_without_its_lists_and_at_any_depth(small_mars):
    source = read_source(small_mars.parent)
    assert [(x.person, x.camera, x.split) for x in labels_in(source)[2:]] == [
        ("00-1", "1", "junk"),
        ("0000", "1", "gallery"),
        ("0002", "1", "test"),
        ("0002", "3", "gallery"),
    ]
    assert source.tracklets[-1].frames.names == {1: "0002C3T0002F001.jpg", 2: "0002C3T0002F002.jpg"}
    for part in ("train", "test"):
        (small_mars / f"info/{part}_name.txt").unlink()
    assert read_source(small_mars).tracklets == source.tracklets


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: shutil.rmtree(root / "info"), "separate download"),
        (lambda root: shutil.rmtree(root / "bbox_test"), "no bbox_test"),
        (lambda root: shutil.rmtree(root / "bbox_test/0002"), "no images in bbox_test/0002"),
        (lambda root: write(root / "info/query_IDX.mat", "<html>"), "Download it again"),
        (lambda root: write(root / "info/test_name.txt", "a.jpg"), "count 9 test images.*has 1"),
        (lambda root: write(root / "info/train_name.txt", "a.jpg\n" * 5), "names say otherwise"),
        (lambda root: write(root / "session1/001_01/1.jpg"), "holds mars and ccvid"),
    ],
)
def test_a_broken_mars_is_named(small_mars, damage, message):
    damage(small_mars)
    with pytest.raises(InputError, match=message):
        read_source(small_mars)


def from_names(real_data, name, folder, rename=lambda line: line):
    with gzip.open(real_data / f"protocols/{name}-frame-names.txt.gz", "rt") as lines:
        for line in lines:
            write(folder / rename(line.strip()))


def test_the_real_ilids_vid_names(real_data, tmp_path):
    from_names(real_data, "ilids-vid", tmp_path / "i-LIDS-VID/sequences")
    write(tmp_path / "i-LIDS-VID/images/cam1/person001/cam1_person001.png")
    source = read_source(tmp_path)
    people = sorted({label.person for label in labels_in(source)})
    assert (len(people), len(source.tracklets), people[-1]) == (300, 600, "person319")
    assert "are not the published ones" in source.notes[0]

    orders = [np.roll(np.arange(1, 301), split) for split in range(10)]
    (tmp_path / "train-test people splits").mkdir()
    savemat(
        tmp_path / "train-test people splits/train_test_splits_ilidsvid.mat", {"ls_set": orders}
    )
    source = read_source(tmp_path)
    assert (source.notes, len(source.splits["ilids-vid"])) == ([], 10)
    assert source.splits["ilids-vid"][1].test == [*people[:149], people[-1]]
    assert [label.split for label in labels_in(source)[:2]] == ["query", "gallery"]


def test_the_real_prid2011_names(real_data, tmp_path):
    shots = tmp_path / "prid_2011/multi_shot"
    from_names(real_data, "prid2011", shots, lambda n: n.replace("m1", "m_a").replace("m2", "m_b"))
    source = read_source(tmp_path)
    usual = {label.person for label in labels_in(source)}
    assert (len(usual), list(source.splits)) == (178, ["prid2011"])

    # The whole download also has 22 short walkers, and people whom one camera alone saw.
    for person in {f"person_{number:04d}" for number in range(1, 204)} - usual:
        for camera, frames in (("cam_a", 26), ("cam_b", 40)):
            for frame in range(frames):
                write(shots / camera / person / f"{frame:04d}.png")
    published = json.loads((real_data / "protocols/splits_prid2011.json").read_text())
    write(tmp_path / "splits_prid2011.json", json.dumps(published))
    source = read_source(tmp_path)
    assert [split.model_dump() for split in source.splits["prid2011"]] == published
    assert source.notes == ["Left out 6 walks past person 200, whom only one camera saw."]
    assert {label.person for label in labels_in(source) if label.split != "junk"} == usual
    drawn = source.splits["prid2011-200"]
    assert {(len(split.train), len({*split.train, *split.test})) for split in drawn} == {(100, 200)}
    assert len({tuple(split.test) for split in drawn}) == 10


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ([{"train": ["person001"], "test": ["person001"]}], "on both sides"),
        ([{"train": ["person001"], "test": ["person009"]}], "names 'person009'"),
        ({"train": []}, "holds no splits"),
        (np.array([[1, 2, 3]]), "does not order the 2 people"),
    ],
)
def test_splits_that_do_not_fit_are_refused(tmp_path, splits, message):
    for name in ("cam1/person001", "cam2/person001", "cam1/person002", "cam2/person002"):
        write(tmp_path / name / f"{name.replace('/', '_')}_00001.png")
    if isinstance(splits, np.ndarray):
        savemat(tmp_path / "train_test_splits_ilidsvid.mat", {"ls_set": splits})
    else:
        write(tmp_path / "splits.json", json.dumps(splits))
    with pytest.raises(InputError, match=message):
        read_source(tmp_path)


def test_ccvid(tmp_path):
    lists = {
        "train": "session1/001_01\t001\tu1_l1_s1_c0\r\n",
        "query": "\nsession3/148_02\t148\tu2_l1_s1_c0\n",
        "gallery": "session2\\148_02 148 u1_l1_s1_c0",
    }
    for split, text in lists.items():
        write(tmp_path / f"CCVID/{split}.txt", text)
        write(tmp_path / "CCVID" / text.split()[0].replace("\\", "/") / "00001.jpg")
    assert labels_in(read_source(tmp_path)) == [
        Labels("session1/001_01", "001", "1", "train", clothes="001_u1_l1_s1_c0"),
        Labels("session3/148_02", "148", "14", "query", clothes="148_u2_l1_s1_c0"),
        Labels("session2/148_02", "148", "2", "gallery", clothes="148_u1_l1_s1_c0"),
    ]
    shutil.rmtree(tmp_path / "CCVID/session3")
    with pytest.raises(InputError, match=r"query\.txt, line 2: session3/148_02 has no images"):
        read_source(tmp_path)


def test_the_real_casia_a(real_data, tmp_path, prepare):
    summary = prepare(unpack(real_data / "casia-a-silhouettes.tar.gz", tmp_path), tmp_path / "data")
    assert (summary.tracklets, summary.frames, summary.people) == (240, 19135, 20)
    index = Dataset(tmp_path / "data").index.table().to_pylist()
    assert {(row["camera"], row["view"]) for row in index} == {
        ("00", "90"),
        ("45", "45"),
        ("90", "0"),
    }
    # Two steps take about a second, at 25 frames a second.
    cycles = [row["cycle"] for row in index if row["view"] != "0"]
    assert all(cycle and 20 <= cycle <= 35 for cycle in cycles)


def test_a_named_layout_says_what_it_expected(tmp_path):
    write(tmp_path / "a/b/c/1.jpg")
    for layout in ("ilids-vid", "prid2011", "casia-a", "casia-b", "ccvid", "mot"):
        with pytest.raises(InputError, match="Expected"):
            read_source(tmp_path, layout)
