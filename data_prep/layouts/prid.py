"""PRID2011: `multi_shot/cam_a/person_0001/0001.png`."""

from data_prep.layouts import two_cameras
from data_prep.layouts.source import Source
from data_prep.layouts.tree import Tree

EXPECTED = "Expected multi_shot/cam_a/person_0001/0001.png, and cam_b."
WALK = r"(cam_[ab])/(person_\d{4})"
SPLIT_FILES = ("splits_prid2011.json", "train_test_splits_prid.mat")
MATCHED = 200  # past this number, the two cameras' people are not the same
USUAL_PEOPLE, FEWEST_FRAMES = 178, 27


def detect(tree: Tree) -> bool:
    return any(tree.folders(WALK))


def read(tree: Tree) -> Source:
    source, found = Source([]), two_cameras.find_walks(tree, WALK)
    matched = {person: walks for person, walks in found.items() if int(person[-4:]) <= MATCHED}
    if unmatched := sum(len(found[person]) for person in found.keys() - matched.keys()):
        source.notes.append(
            f"Left out {unmatched} walks past person {MATCHED}, whom only one camera saw."
        )
    walks = two_cameras.on_both_cameras(matched, source)
    if not walks:
        return source
    long_enough = [
        person
        for person, cameras in walks.items()
        if all(len(walk.names) >= FEWEST_FRAMES for walk in cameras.values())
    ]
    by_name = tree.named(SPLIT_FILES[0])
    two_cameras.add_splits(
        source, tree, "prid2011", [*walks] if by_name else long_enough, SPLIT_FILES
    )
    first = source.splits["prid2011"][0]
    if sorted(first.train + first.test) != long_enough or len(long_enough) != USUAL_PEOPLE:
        source.notes.append(
            f"{len(long_enough)} people have {FEWEST_FRAMES} frames on both cameras, where "
            f"{USUAL_PEOPLE} are expected. The protocol prid2011 uses "
            + (f"those named in {SPLIT_FILES[0]}." if by_name else "them.")
        )
    if len(walks) > len(first.train + first.test):
        source.splits["prid2011-200"] = two_cameras.drawn_splits(list(walks))
    two_cameras.add_tracklets(source, walks, first)
    return source
