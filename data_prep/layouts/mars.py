"""MARS: `bbox_train/` and `bbox_test/`, cut into tracklets by the tables in `info/`."""

from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts.matlab import read_matrix
from data_prep.layouts.source import FolderTracklet, ImageFolder, Source, SourceTracklet
from data_prep.layouts.text_tables import read_text
from data_prep.layouts.tree import Folder, Tree, is_image
from data_prep.storage import Location

EXPECTED = "Expected bbox_train/0001/0001C1T0001F001.jpg, bbox_test/ likewise, and info/."
PERSON_FOLDER = r"bbox_(train|test)/(\d{4}|00-1)"
JUNK = -1  # the distractors, identity 0, stay in the gallery and count as wrong


def detect(tree: Tree) -> bool:
    return any(tree.folders(PERSON_FOLDER))


def read(tree: Tree) -> Source:
    queries = set(read_matrix(_table(tree, "query_IDX.mat"), "query_IDX").ravel().tolist())
    return Source([*_read_part(tree, "train", set()), *_read_part(tree, "test", queries)])


def _read_part(tree: Tree, part: str, queries: set[int]) -> list[SourceTracklet]:
    folders = {m[2]: folder for folder, m in tree.folders(PERSON_FOLDER) if m[1].lower() == part}
    if not folders:
        raise InputError(f"{tree.root} has no bbox_{part}. {EXPECTED}")
    paths = {person: tree.path(*folder) for person, folder in folders.items()}
    table = _table(tree, f"tracks_{part}_info.mat")
    rows = read_matrix(table, f"track_{part}_info")
    if rows.shape[1:] != (4,) or max(queries, default=0) > len(rows):
        raise InputError(f"{table} is not MARS's table of tracklets. Download info/ again.")
    names = _image_names(tree, part, folders, int(rows[:, 1].max()))
    tracklets: list[SourceTracklet] = []
    for row, (first, last, identity, camera) in enumerate(rows.tolist(), 1):
        person, files = "00-1" if identity == JUNK else f"{identity:04d}", names[first - 1 : last]
        if not files or not all(name.startswith(f"{person}C{camera}") for name in files):
            raise InputError(
                f"Row {row} of {table} gives images {first} to {last} to person {person} on camera "
                f"{camera}, but their names say otherwise. Download info/ again."
            )
        if person not in paths:
            raise InputError(f"{tree.root} has no images in bbox_{part}/{person}. Unpack it again.")
        # Queries stay in the gallery, as in the official code.
        role = "junk" if identity == JUNK else "test" if row in queries else "gallery"
        name = f"bbox_{part}/{person}/{files[0].rpartition('.')[0]}"
        tracklets.append(
            FolderTracklet(
                labels=Labels(name, person, str(camera), "train" if part == "train" else role),
                frames=ImageFolder(paths[person], dict(enumerate(files, 1))),
            )
        )
    return tracklets


def _image_names(tree: Tree, part: str, folders: dict[str, Folder], count: int) -> list[str]:
    """The official list, which is the images' names in sorted order."""
    if lists := tree.named(f"{part}_name.txt"):
        names, where = read_text(lists[0]).split(), str(lists[0])
    else:
        names = sorted(n for folder in folders.values() for n in tree.files[folder] if is_image(n))
        where = f"bbox_{part}, which has no {part}_name.txt beside it,"
    if len(names) != count:
        raise InputError(
            f"MARS's tables count {count:,} {part} images, and {where} has {len(names):,}. "
            "Download info/ again, with its lists of names."
        )
    return names


def _table(tree: Tree, name: str) -> Location:
    if found := tree.named(name):
        return found[0]
    raise InputError(
        f"{tree.root} looks like MARS but has no {name}. The folder info/ is a separate download, "
        "with MARS's evaluation code. Put it beside bbox_train/ and bbox_test/."
    )
