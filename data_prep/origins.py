"""Recognising a source's tracklet wherever it now lies, so that `--append` adds only new ones."""

import hashlib
from itertools import batched

from data_prep.images import MAX_IMAGE_BYTES
from data_prep.layouts.source import FolderTracklet, Images, SourceTracklet
from data_prep.storage import Location, open_file, read_files

DIGITS = 32  # of each half
SAMPLED_FILES, HEAD_BYTES = 6, 2**16
FILES_AT_ONCE = 64


class Origins:
    """An origin has two halves: a quick one that tells most new footage, and an exact one.

    Version 2 stored the first alone.
    """

    def __init__(self) -> None:
        self._hashes: dict[tuple[Location, str], bytes] = {}  # of files that tracklets share

    def of(self, tracklet: SourceTracklet, found: Images) -> str:
        return self.quick(tracklet) + self.exact(tracklet, found)

    @staticmethod
    def quick(tracklet: SourceTracklet) -> str:
        """From the tracklet's length and the beginnings of a few of its files."""
        digest = hashlib.sha256(repr(tracklet.portion()).encode())
        for folder, names in tracklet.files():
            sample = [*names[: -1 : len(names) // SAMPLED_FILES + 1], *names[-1:]]
            digest.update(f"{len(names)}".encode())
            for head in read_files(folder, sample, HEAD_BYTES):
                digest.update(head if isinstance(head, bytes) else b"")
        return digest.hexdigest()[:DIGITS]

    def exact(self, tracklet: SourceTracklet, found: Images | None = None) -> str:
        """From every byte. `found` saves reading images again that are stored as they are."""
        if isinstance(tracklet, FolderTracklet):
            found = found or next(FolderTracklet.read([tracklet]))
            parts = [*map(_sha256, (*found.frames.values(), *found.masks.values()))]
        else:
            parts = [each for place in tracklet.files() for each in self._of_files(*place)]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:DIGITS]

    def _of_files(self, folder: Location, names: list[str]) -> list[bytes]:
        unread = [name for name in names if (folder, name) not in self._hashes]
        if len(names) == len(unread) == 1:  # a video or an archive, of any size
            try:
                with open_file(folder / names[0]) as file:
                    digest = hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
            except FileNotFoundError, PermissionError:  # which the reader reports
                digest = b""
            self._hashes[folder, unread.pop()] = digest
        for some in batched(unread, FILES_AT_ONCE, strict=False):
            for name, got in zip(some, read_files(folder, some, MAX_IMAGE_BYTES), strict=True):
                self._hashes[folder, name] = _sha256(got) if isinstance(got, bytes) else b""
        return [self._hashes[folder, name] for name in names]


def _sha256(contents: bytes) -> bytes:
    return hashlib.sha256(contents).digest()
