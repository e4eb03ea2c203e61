"""A source's files, listed once for all the layouts that may recognise them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from data_prep.errors import InputError
from data_prep.images import IMAGE_SUFFIXES
from data_prep.storage import Location, files_under

type Folder = tuple[str, ...]  # relative to the root

DEEPEST = 8  # folders; it also ends a loop of links
MAX_FILES = 50_000_000  # MARS has 1.2 million
VIDEO_SUFFIXES = (
    *(".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts"),
    *(".wmv", ".flv", ".h264", ".h265", ".mjpeg"),
)


@dataclass
class Tree:
    root: Location
    named_file: str | None = None  # if the user named a file, in the root
    tracks: Location | None = None  # the boxes for that file

    @cached_property
    def files(self) -> dict[Folder, list[str]]:
        """The sorted names in each folder that has any, without clutter."""
        if self.named_file:
            return {(): [self.named_file]}
        found, count = {}, 0
        for folder, names in _walk(self.root):
            if kept := sorted(name for name in names if not is_clutter(name)):
                found[folder] = kept
                _check_encoding(self.root, folder, kept)
            if (count := count + len(names)) > MAX_FILES:
                raise InputError(
                    f"{self.root} has over {MAX_FILES:,} files. Prepare it in parts, with --append."
                )
        return dict(sorted(found.items()))

    def path(self, *parts: str) -> Location:
        return self.root.joinpath(*parts)

    def folders(self, ending: str) -> Iterator[tuple[Folder, re.Match[str]]]:
        """The folders with files whose paths end in the pattern, in any letter case."""
        pattern = re.compile(f"(?:^|/){ending}$", re.IGNORECASE)
        for folder in self.files:
            if match := pattern.search("/".join((self.root.name, *folder))):
                yield folder, match

    def has_file(self, ending: str, prefix: str) -> bool:
        """In such a folder. The prefix of the file's name may hold the pattern's groups."""
        return any(
            name.lower().startswith(match.expand(prefix).lower())
            for folder, match in self.folders(ending)
            for name in self.files[folder]
        )

    def named(self, name: str) -> list[Location]:
        """The files of this name, in any letter case, outermost first."""
        return [
            self.path(*folder, found)
            for folder, names in sorted(self.files.items(), key=lambda item: len(item[0]))
            for found in names
            if len(found) == len(name) and found.lower() == name.lower()
        ]


def is_clutter(name: str) -> bool:
    """What operating systems and archivers leave beside users' files."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_clutter(name)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _check_encoding(root: Location, folder: Folder, names: list[str]) -> None:
    try:
        "".join((*folder, *filter(is_image, names), *filter(is_video, names))).encode()
    except UnicodeEncodeError:
        place = ascii(str(root.joinpath(*folder)))
        raise InputError(f"A name in or above {place} is not UTF-8. Rename it.") from None


def _walk(root: Location) -> Iterator[tuple[Folder, list[str]]]:
    if isinstance(root, Path):
        for path, children, names in os.walk(root, onerror=_raise, followlinks=True):
            folder = Path(path).relative_to(root).parts
            children[:] = [c for c in children if len(folder) < DEEPEST and not is_clutter(c)]
            yield folder, names
        return
    # One listing of all keys takes a request for each thousand, not one for each folder.
    grouped: dict[Folder, list[str]] = defaultdict(list)
    for key in files_under(root):
        *parts, name = key.split("/")
        if name and not any(map(is_clutter, parts)):
            grouped[tuple(parts)].append(name)
    yield from grouped.items()


def _raise(error: OSError) -> None:
    """`os.walk` would pass over a folder that it may not read, and people would go missing."""
    raise error
