"""MOT sequences, or any videos with a tracker's output, and a table that says who each track is."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from data_prep.errors import InputError, suggest
from data_prep.labels import OPTIONAL_LABELS, UNLABELLED, Labels
from data_prep.layouts import folders
from data_prep.layouts.mot_boxes import read_boxes
from data_prep.layouts.mot_tracks import Track
from data_prep.layouts.source import ImageFolder, Source, number_images
from data_prep.layouts.text_tables import labelled_rows
from data_prep.layouts.tree import Folder, Tree, is_clutter, is_video
from data_prep.schema import Skipped
from data_prep.storage import Location

EXPECTED = (
    "Expected NAME.mp4 with its boxes in NAME.txt, or a folder with a video or img1/ and a gt.txt "
    "or tracks.txt. For one video, name the boxes with --tracks FILE."
)
PEOPLE = "people.csv"
FRAMES_FOLDER = "img1"
SHARED_NAMES = ("gt/gt.txt", "gt.txt", "tracks.txt", "tracks.csv")  # for a folder's only sequence
LONGEST_TRACKLET = 2_000  # boxes; a longer track continues in further tracklets

type Rows = dict[tuple[str, int], dict[str, str]]  # of the people's table, by sequence and track


@dataclass(frozen=True)
class Recording:
    """What MOT calls a sequence."""

    name: str
    scenes: Location | ImageFolder
    boxes: Location | None


def detect(tree: Tree) -> bool:
    if any(folder[-1:] == (FRAMES_FOLDER,) for folder in tree.files):
        return bool(tree.named("seqinfo.ini")) or any(each.boxes for each in _sequences(tree))
    has_video = any(is_video(name) for names in tree.files.values() for name in names)
    return has_video and not folders.detect(tree)


def read(tree: Tree) -> Source:
    source, sequences = Source([]), list(_sequences(tree))
    if tree.tracks:
        if len(sequences) != 1:
            raise InputError(
                f"--tracks gives the boxes of one video, and {tree.root} has {len(sequences)}. "
                "Name the video itself."
            )
        sequences = [Recording(sequences[0].name, sequences[0].scenes, tree.tracks)]
    table = _beside(tree, ()).get(PEOPLE)
    rows = _read_people(table, tree, [sequence.name for sequence in sequences]) if table else {}
    left_out, unlisted = Counter[str](), 0
    for sequence in _without_copies(sequences, rows, source):
        boxes, tracks = read_boxes(sequence.boxes) if sequence.boxes else None, []
        if not boxes or not boxes.by_track:
            reason = "its file has no boxes" if boxes else "it has no file of boxes"
            source.skipped.append(Skipped(path=sequence.name, reason=reason))
            continue
        scenes = _counted_from_one(sequence, source)
        left_out.update(boxes.left_out)
        for track, path in boxes.by_track.items():
            unlisted += (sequence.name, track) not in rows
            row = rows.pop((sequence.name, track), {})
            pieces = np.array_split(path, -(-len(path) // LONGEST_TRACKLET))
            for part, piece in enumerate(pieces, 1):
                labels = _labels(sequence.name, track, f"-{part}" * (part > 1), row)
                tracks.append(Track(labels=labels, scenes=scenes, boxes=piece))
        source.tracklets += sorted(tracks, key=lambda each: each.last_frame)

    source.notes += [f"Left out {count:,} boxes that {why}." for why, count in left_out.items()]
    source.skipped += [
        Skipped(path=f"{name}/{track}", reason=f"{PEOPLE} lists it, but it has no usable box")
        for name, track in rows
    ]
    if unlisted:
        source.notes.append(
            f"{unlisted:,} tracks are in no {PEOPLE}. Two of them may show one person, so they "
            f"are {UNLABELLED}: they can be embedded and searched, and are never scored."
        )
    return source


def _without_copies(sequences: list[Recording], rows: Rows, source: Source) -> list[Recording]:
    """MOT17 holds each sequence three times, whose people would fall on both sides of a split."""
    kept: dict[object, Recording] = {}
    for sequence in sequences:
        key: object = sequence.name
        if sequence.boxes and isinstance(sequence.scenes, ImageFolder):
            scenes, boxes = sequence.scenes, sequence.boxes.read_bytes()
            key = hashlib.sha256(boxes).digest(), _ends(scenes)
        if (first := kept.setdefault(key, sequence)) is not sequence:
            source.skipped.append(Skipped(path=sequence.name, reason=f"it repeats {first.name}"))
            for name, track in [each for each in rows if each[0] == sequence.name]:
                rows.setdefault((first.name, track), rows.pop((name, track)))
    return list(kept.values())


def _ends(scenes: ImageFolder) -> tuple[bytes, ...]:
    """Two cameras' sequences may share a file of boxes, but not their first and last images."""
    ends = {number: scenes.names[number] for number in (min(scenes.names), max(scenes.names))}
    contents = ImageFolder(scenes.path, ends).read([]).values()
    return tuple(hashlib.sha256(each).digest() for each in contents)


def _counted_from_one(sequence: Recording, source: Source) -> Location | ImageFolder:
    scenes = sequence.scenes
    if not isinstance(scenes, ImageFolder) or 0 not in scenes.names:
        return scenes
    source.notes.append(f"The images of {sequence.name} count from 0, so image 0 is frame 1.")
    return ImageFolder(scenes.path, {number + 1: name for number, name in scenes.names.items()})


def _labels(sequence: str, track: int, part: str, row: dict[str, str]) -> Labels:
    return Labels(
        f"{sequence}/{track}{part}",
        row.get("person", f"{sequence}/{track}"),
        row.get("camera", sequence),
        row.get("split", "" if row else UNLABELLED),
        **{name: row.get(name) or None for name in OPTIONAL_LABELS},
    )


def _sequences(tree: Tree) -> Iterator[Recording]:
    """A sequence is named by its video's path without the suffix, or by the folder of img1/."""
    with_frames = {folder[:-1] for folder in tree.files if folder[-1:] == (FRAMES_FOLDER,)}
    for folder in sorted({*tree.files, *with_frames}):
        found: dict[str, Location | ImageFolder | None]
        if folder in with_frames:  # a video beside them is a preview
            frames = (*folder, FRAMES_FOLDER)
            name = "/".join(folder) or tree.root.name
            found = {name: number_images(tree.path(*frames), tree.files[frames])}
        else:
            videos = list(filter(is_video, tree.files[folder]))
            found = {
                "/".join((*folder, n.rpartition(".")[0])): tree.path(*folder, n) for n in videos
            }
            if len(found) < len(videos):
                raise InputError(f"{tree.path(*folder)} has two videos of one name. Rename one.")
        beside = _beside(tree, folder) if found else {}
        rivals = [n for n in beside if is_video(n) and not is_clutter(n) and "/" not in n]
        is_alone = folder in with_frames or len(rivals) == 1
        for name, scenes in found.items():
            stem = name.rpartition("/")[2].lower()
            names = (f"{stem}.txt", f"{stem}.csv", *SHARED_NAMES * is_alone)
            if scenes:
                yield Recording(name, scenes, next((beside[n] for n in names if n in beside), None))


def _beside(tree: Tree, folder: Folder) -> dict[str, Location]:
    """The folder's files and those in its gt/, by their paths in lower case."""
    if tree.named_file:
        beside = {path.name.lower(): path for path in tree.root.iterdir()}
        inner = beside["gt"].iterdir() if "gt" in beside and beside["gt"].is_dir() else ()
        return beside | {f"gt/{path.name.lower()}": path for path in inner}
    return {
        "/".join((*inner, name)).lower(): tree.path(*folder, *inner, name)
        for inner in ((), ("gt",))
        for name in tree.files.get((*folder, *inner), [])
    }


def _read_people(table: Location, tree: Tree, sequences: list[str]) -> Rows:
    """With one video named as the source, the rows of the videos beside it are passed over."""
    others = (
        {name.rpartition(".")[0] for name in _beside(tree, ()) if is_video(name)}
        if tree.named_file
        else set()
    )
    rows: Rows = {}
    optional = ("sequence", "camera", "split", *OPTIONAL_LABELS)
    for line, row in labelled_rows(table, ("track", "person"), optional):
        where, given = f"{table}, line {line}", row.get("sequence", "").replace("\\", "/")
        given = given.rpartition(".")[0] if is_video(given) else given
        # A folder stands for its only video, and an empty cell for the only sequence.
        meant = [n for n in sequences if given in ("", n.rpartition("/")[0])]
        meant = [given] if given in sequences else meant
        if not meant and given.lower() in others:
            continue
        if len(meant) != 1:
            raise InputError(f"{where} has the sequence '{given}'. {suggest(given, sequences)}")
        if (track := _whole_number(row["track"])) is None:
            raise InputError(
                f"{where}: the track '{row['track']}' is not a tracker's whole number."
            )
        if rows.setdefault((meant[0], track), row) != row:
            raise InputError(f"{where}: track {track} is on an earlier line too. Keep one.")
    return rows


def _whole_number(cell: str) -> int | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None
