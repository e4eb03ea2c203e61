"""What iLIDS-VID and PRID2011 share: a walk past each of two cameras, and ten splits."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from data_prep.errors import InputError
from data_prep.labels import Labels, in_two_camera_split, shuffled
from data_prep.layouts.matlab import read_matrix
from data_prep.layouts.source import FolderTracklet, ImageFolder, Source, number_images
from data_prep.layouts.text_tables import read_text
from data_prep.layouts.tree import Tree
from data_prep.schema import PeopleSplit, Skipped
from data_prep.storage import Location

type Walks = dict[str, dict[str, ImageFolder]]  # by person, then by camera

SPLITS = 10


def find_walks(tree: Tree, pattern: str) -> Walks:
    """`pattern` captures the camera's folder and the person's."""
    walks: Walks = defaultdict(dict)
    for folder, match in tree.folders(pattern):
        camera, person = match[1].lower(), match[2].lower()
        if "images" in map(str.lower, folder[-3:-2]):  # iLIDS-VID's single stills
            continue
        if frames := number_images(tree.path(*folder), tree.files[folder]):
            if other := walks[person].get(camera):
                raise InputError(f"{other.path} and {frames.path} are one walk. Keep one of them.")
            walks[person][camera] = frames
    return dict(sorted(walks.items()))


def on_both_cameras(walks: Walks, source: Source) -> Walks:
    for cameras in (cameras for cameras in walks.values() if len(cameras) == 1):
        (walk,) = cameras.values()
        source.skipped.append(Skipped(path=str(walk.path), reason="the other camera has no match"))
    return {person: cameras for person, cameras in walks.items() if len(cameras) == 2}


def add_splits(
    source: Source, tree: Tree, protocol: str, people: Sequence[str], files: Sequence[str]
) -> None:
    """From the first of `files` that the source has, and otherwise drawn."""
    if found := [path for name in files for path in tree.named(name)]:
        source.splits[protocol] = _read_splits(found[0], people)
        return
    source.splits[protocol] = drawn_splits(people)
    source.notes.append(
        f"The source has no {files[0]} or {files[1]}, so the ten splits of {protocol} are drawn, "
        "and are not the published ones. To use those, put either file in the source folder."
    )


def drawn_splits(people: Sequence[str]) -> list[PeopleSplit]:
    return [_halves(shuffled(people, seed)) for seed in range(SPLITS)]


def add_tracklets(source: Source, walks: Walks, first_split: PeopleSplit) -> None:
    for person, cameras in walks.items():
        for camera, frames in sorted(cameras.items()):
            split = in_two_camera_split(person, camera, first_split.train, first_split.test)
            labels = Labels(f"{camera}/{person}", person, camera, split)
            source.tracklets.append(FolderTracklet(labels=labels, frames=frames))


def _halves(people: Sequence[str]) -> PeopleSplit:
    """The first half is test."""
    half = len(people) // 2
    return PeopleSplit(test=sorted(people[:half]), train=sorted(people[half:]))


def _read_splits(path: Location, people: Sequence[str]) -> list[PeopleSplit]:
    if path.name.lower().endswith(".mat"):
        orders = read_matrix(path, "ls_set").tolist()  # places in the sorted people, from 1
        if not orders or any(sorted(order) != [*range(1, len(people) + 1)] for order in orders):
            raise InputError(
                f"{path} does not order the {len(people)} people whom the protocol finds in these "
                "files. Check that the download is whole, or give the splits by name, as JSON."
            )
        return [_halves([people[place - 1] for place in order]) for order in orders]
    try:
        splits = TypeAdapter(list[PeopleSplit]).validate_json(read_text(path))
    except ValidationError:
        splits = []
    if not splits:
        raise InputError(f'{path} holds no splits. Write [{{"train": [...], "test": [...]}}, ...].')
    for number, split in enumerate(splits):
        for person in sorted({*split.train, *split.test} - set(people)):
            raise InputError(
                f"{path} names '{person}', who is not among the protocol's {len(people)} people "
                "in these files. Check that the download is whole."
            )
        for person in sorted(set(split.train) & set(split.test)):
            raise InputError(f"Split {number} of {path} has '{person}' on both sides. Remove one.")
    return splits
