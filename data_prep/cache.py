"""A node's copies of remote shards: bounded in size, and shared by all of its processes."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from data_prep.errors import InputError
from data_prep.storage import Location, open_file

DEFAULT_FOLDER, DEFAULT_GB = "~/.cache/gaitfuse", "100"
LEFT_FREE = 12e9  # bytes of the disk, for checkpoints in passing; full `mie`'s take 5 GB each
IN_USE_S = 1800  # a copy that was read this lately is not evicted, or a large dataset would thrash
COPY_BYTES = 2**24


@dataclass(frozen=True)
class ShardCache:
    folder: Path
    limit: float  # bytes

    @classmethod
    def of_this_node(cls) -> ShardCache:
        given = os.environ.get("GAITFUSE_CACHE_GB") or DEFAULT_GB
        try:
            limit = 1e9 * float(given)
        except ValueError:
            raise InputError(f"GAITFUSE_CACHE_GB is '{given}'. Set it to a number.") from None
        return cls(
            Path(os.environ.get("GAITFUSE_CACHE") or DEFAULT_FOLDER).expanduser() / "shards", limit
        )

    def find(self, key: str) -> Path | None:
        """The copy may still be evicted before it is opened."""
        with suppress(OSError):
            os.utime(path := self.folder / key)
            return path
        return None

    def add(self, key: str, source: Location) -> None:
        """Does nothing if another process is at it, or if there is no room."""
        if self.find(key):
            return
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            open_file(source, read_ahead=False) as remote,
            self._reserved(key, remote.seek(0, os.SEEK_END)) as partial,
        ):
            if partial:
                remote.seek(0)
                shutil.copyfileobj(remote, partial, COPY_BYTES)
                partial.flush()
                Path(partial.name).rename(self.folder / key)

    @contextmanager
    def _reserved(self, key: str, size: int) -> Iterator[IO[bytes] | None]:
        """A file that counts at its full size from the start, and is locked while it is written."""
        path, partial = self.folder / f"{key}.partial", None
        with (self.folder / ".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # unlike flock's, a forked loader does not inherit it
            self._remove_abandoned()
            if not (path.exists() or self.find(key)) and self._make_room(size):
                partial = path.open("wb")
                fcntl.flock(partial, fcntl.LOCK_EX)
                partial.truncate(size)
        try:
            yield partial
        finally:
            if partial:
                path.unlink(missing_ok=True)
                partial.close()

    def _remove_abandoned(self) -> None:
        for path in self.folder.glob("*.partial"):
            with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()

    def _make_room(self, size: int) -> bool:
        # The partial ones first, so that one that is renamed meanwhile is not missed.
        files = {**self._sizes_and_ages("*.partial"), **self._sizes_and_ages("*.parquet")}
        room = min(
            self.limit - sum(taken for taken, _ in files.values()),
            shutil.disk_usage(self.folder).free - LEFT_FREE,
        )
        idle = [path for path, (_, age) in files.items() if age > IN_USE_S]
        if room + sum(files[path][0] for path in idle) < size:
            return False
        for path in sorted(idle, key=lambda path: -files[path][1]):
            if room < size:
                room += files[path][0]
                path.unlink(missing_ok=True)
        return True

    def _sizes_and_ages(self, pattern: str) -> dict[Path, tuple[int, float]]:
        found = {}
        for path in self.folder.glob(pattern):
            with suppress(FileNotFoundError):
                status = path.stat()
                found[path] = status.st_size, time.time() - status.st_mtime
        return found
