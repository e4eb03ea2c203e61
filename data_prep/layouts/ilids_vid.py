"""iLIDS-VID: `sequences/cam1/person001/cam1_person001_00317.png`."""

from data_prep.layouts import two_cameras
from data_prep.layouts.source import Source
from data_prep.layouts.tree import Tree

EXPECTED = "Expected i-LIDS-VID/sequences/cam1/person001/cam1_person001_00317.png, and cam2."
WALK = r"(cam[12])/(person\d{3})"
SPLIT_FILES = ("train_test_splits_ilidsvid.mat", "splits.json", "splits_ilidsvid.json")


def detect(tree: Tree) -> bool:
    return tree.has_file(WALK, prefix=r"\1_\2_")


def read(tree: Tree) -> Source:
    source = Source([])
    walks = two_cameras.on_both_cameras(two_cameras.find_walks(tree, WALK), source)
    if walks:
        two_cameras.add_splits(source, tree, "ilids-vid", list(walks), SPLIT_FILES)
        two_cameras.add_tracklets(source, walks, source.splits["ilids-vid"][0])
    return source
