"""CCVID: `session1/001_01/00001.jpg`, listed in `train.txt`, `query.txt` and `gallery.txt`."""

import re

from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts.source import FolderTracklet, Source, number_images
from data_prep.layouts.text_tables import read_text
from data_prep.layouts.tree import Tree

EXPECTED = "Expected session1/001_01/00001.jpg, with train.txt, query.txt and gallery.txt."
WALK = r"(session(\d)/\d{3}_(\d{2}))"
OTHER_CAMERAS, WALKS_PER_SESSION = "3", 12  # the third session's cameras are numbered from 13


def detect(tree: Tree) -> bool:
    return any(tree.folders(WALK))


def read(tree: Tree) -> Source:
    walks = {match[1].lower(): (folder, match) for folder, match in tree.folders(WALK)}
    source = Source([])
    for split in ("train", "query", "gallery"):
        if not (lists := tree.named(f"{split}.txt")):
            raise InputError(f"{tree.root} looks like CCVID but has no {split}.txt. {EXPECTED}")
        for number, line in enumerate(read_text(lists[0]).splitlines(), 1):
            where, cells = f"{lists[0]}, line {number}", re.findall(r"[^\s,;]+", line)
            if not cells:
                continue
            if len(cells) != 3:
                raise InputError(f"{where} is not a folder, a person and an outfit. Restore it.")
            name, person, outfit = cells[0].replace("\\", "/").strip("/").lower(), *cells[1:]
            folder, match = walks.get(name, ((), None))
            frames = match and number_images(tree.path(*folder), tree.files[folder])
            if not match or not frames:
                raise InputError(f"{where}: {cells[0]} has no images. Unpack CCVID again.")
            camera = int(match[3]) + WALKS_PER_SESSION * (match[2] == OTHER_CAMERAS)
            labels = Labels(name, person, str(camera), split, clothes=f"{person}_{outfit}")
            source.tracklets.append(FolderTracklet(labels=labels, frames=frames))
    return source
