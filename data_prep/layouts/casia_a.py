"""CASIA-A's silhouettes: `fyc/00_1/fyc-00_1-001.png`."""

from data_prep.labels import Labels
from data_prep.layouts.source import FolderTracklet, Source, number_images
from data_prep.layouts.tree import Tree

EXPECTED = "Expected masks such as fyc/00_1/fyc-00_1-001.png."
WALK = r"([^/]+)/((00|45|90)_[1-4])"
VIEWS = {"00": "90", "45": "45", "90": "0"}  # CASIA-A counts from the side, and we from the front


def detect(tree: Tree) -> bool:
    return tree.has_file(WALK, prefix=r"\1-\2-")


def read(tree: Tree) -> Source:
    source = Source([])
    for folder, match in tree.folders(WALK):
        person, walk, camera = match.groups()
        if masks := number_images(tree.path(*folder), tree.files[folder]):
            labels = Labels(f"{person}/{walk}", person, camera, "", VIEWS[camera])
            source.tracklets.append(FolderTracklet(labels=labels, masks=masks))
    return source
