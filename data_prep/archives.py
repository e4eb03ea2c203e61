"""Reading images out of tar and zip archives. Nothing is unpacked to disk, so nothing escapes."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from data_prep.storage import Location, open_file

SUFFIXES = (".zip", ".tar", ".gz", ".tgz")
MAX_MEMBERS, MAX_BYTES = 200_000, 2_000_000_000  # one CASIA-B person has about 10,000 and 10 MB


class UnreadableArchive(Exception):
    """The message is the reason."""


def read_members(archive: Location, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """The wanted regular files, by their names without folders. Links are never followed."""
    found, total = {}, 0
    members = _zip_members if archive.name.lower().endswith(".zip") else _tar_members
    with open_file(archive) as file:
        try:
            for count, (path, size, read) in enumerate(members(file), 1):
                total += size
                if count > MAX_MEMBERS or total > MAX_BYTES:
                    raise UnreadableArchive(
                        f"it holds over {MAX_MEMBERS:,} files or {MAX_BYTES:,} bytes"
                    )
                name = path.replace("\\", "/").rpartition("/")[2]
                if read and wanted(name):
                    found[name] = read()
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UnreadableArchive(f"the archive is damaged or locked ({error})") from error
    return found


# A path, a size, and a reader for a regular file.
type Member = tuple[str, int, Callable[[], bytes] | None]


def _tar_members(file: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            contents = tar.extractfile(member) if member.isfile() else None
            yield member.name, member.size, contents.read if contents else None


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    def read(member: zipfile.ZipInfo) -> bytes:
        with archive.open(member) as contents:
            return contents.read(member.file_size)  # bounded, whatever the data would inflate to

    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            yield member.filename, member.file_size, partial(read, member)
