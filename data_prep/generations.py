"""Which of a dataset's files may go. Each `prepare` writes a generation of new ones.

No shard or index is ever changed, so replacing the manifest replaces the dataset in one step.
What a manifest no longer leads to is removed as soon as no command reads it.
"""

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep import schema
from data_prep.errors import DamagedFile, InputError
from data_prep.heartbeat import heartbeat
from data_prep.index import Index
from data_prep.schema import Manifest
from data_prep.shard_files import open_parquet
from data_prep.storage import Location, explaining_s3, names_in, remove_file, write_whole

if TYPE_CHECKING:
    from upath import UPath

SHARD_NAME = re.compile(r"\d{5,}-g(\d+)-[0-9a-f]{12}\.parquet")
INDEX_NAME = re.compile(r"index-g(\d+)-[0-9a-f]{12}\.parquet")
NUMBERED_SHARD = re.compile(r"\d{5,}\.parquet")  # before version 3, and in other programs
READER = re.compile(r"\.reading-[0-9a-f]{8}-(index.*\.parquet)")
READER_BEATS_S = 60
READER_IS_DEAD_AFTER = timedelta(minutes=30)  # S3 refuses a clock that is off by half of that


def new_name(stem: str, generation: int) -> str:
    return f"{stem}-g{generation}-{secrets.token_hex(6)}.parquet"


def is_named_by_us(name: str) -> bool:
    return bool(SHARD_NAME.fullmatch(name) or INDEX_NAME.fullmatch(name))


def shard_generations(dataset: Location) -> dict[str, int]:
    matches = map(SHARD_NAME.fullmatch, names_in(dataset / schema.SHARDS))
    return {match[0]: int(match[1]) for match in matches if match}


def index_generations(dataset: Location) -> dict[str, int]:
    names = names_in(dataset)
    found = {match[0]: int(match[1]) for match in map(INDEX_NAME.fullmatch, names) if match}
    if schema.FIRST_INDEX in names and _has_column(dataset / schema.FIRST_INDEX, "has_silhouettes"):
        found[schema.FIRST_INDEX] = 0
    return found


def remove_replaced(dataset: Location) -> None:
    """Needs no lock: a `prepare` that is under way has only files of the next generation."""
    # Listed before the manifest is read, so that nothing newer than that can be among them.
    indexes, shards = index_generations(dataset), shard_generations(dataset)
    numbered = [*filter(NUMBERED_SHARD.fullmatch, names_in(dataset / schema.SHARDS))]
    manifest = Manifest.read(dataset)
    kept, spent = set(Index.read(dataset / manifest.index).column("shard")), set[str]()
    for name, generation in indexes.items():
        if name != manifest.index and generation != manifest.generation + 1:
            named: list[str] = []
            with suppress(DamagedFile):
                named = Index.read(dataset / name).column("shard")
            (spent if _remove_unless_read(dataset / name) else kept).update(named)
    ours = {name for name, generation in shards.items() if generation != manifest.generation + 1}
    ours |= {
        name
        for name in set(numbered) - kept
        if name in spent or _has_column(schema.shard_path(dataset, name), "gei")
    }
    for name in ours - kept:
        remove_file(schema.shard_path(dataset, name))


@contextmanager
def reading(index: Index) -> Iterator[None]:
    """Keeps the shards of `index` for the length of the block, whatever replaces the dataset."""
    dataset, held = index.path.parent, index.path
    try:
        with ExitStack() as stack:
            while not stack.enter_context(_hold(held)):
                held = _successor(index)
            yield
    finally:
        with suppress(InputError, OSError):  # the next `prepare` removes what this reader cannot
            if Manifest.read(_impatient(dataset)).index != held.name:
                remove_replaced(dataset)


def _successor(index: Index) -> Location:
    """After an append, the new index names all the shards that the old one did."""
    dataset = index.path.parent
    current = Index.read(dataset / Manifest.read(dataset).index)
    if not set(current.column("shard")).issuperset(index.column("shard")):
        raise InputError(f"{dataset} was replaced while this command started. Run it again.")
    return current.path


@contextmanager
def _hold(index: Location) -> Iterator[bool]:
    """Yields whether the index was still there to be held."""
    with ExitStack() as stack:
        if isinstance(index, Path):
            with suppress(OSError):  # it has gone, or its file system has no locks
                fcntl.flock(stack.enter_context(index.open("rb")), fcntl.LOCK_SH)
        else:
            marker = _impatient(index).with_name(f".reading-{secrets.token_hex(4)}-{index.name}")
            with suppress(InputError):  # the credentials may be for reading only
                (mark := partial(write_whole, marker, ""))()
                stack.enter_context(heartbeat(mark, READER_BEATS_S, partial(remove_file, marker)))
        yield index.name in names_in(index.parent)


def _remove_unless_read(index: Location) -> bool:
    if not isinstance(index, Path):
        if index.name in _indexes_being_read(index.parent):
            return False
        remove_file(index)
        return index.name not in _indexes_being_read(index.parent)  # one may have come meanwhile
    mode = "r+b" if os.access(index, os.W_OK) else "rb"  # NFS locks only a file open for writing
    with suppress(FileNotFoundError), index.open(mode) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # a file system without locks
        remove_file(index)
    return True


def _indexes_being_read(dataset: UPath) -> set[str]:
    """Also removes the markers of readers that have died."""
    with explaining_s3(dataset):
        listing, found = dataset.fs.ls(dataset.path, detail=True), set()
    for entry in listing:
        if marker := READER.fullmatch(entry["name"].rpartition("/")[2]):
            if datetime.now(UTC) - entry["LastModified"] < READER_IS_DEAD_AFTER:
                found.add(marker[1])
            else:
                remove_file(dataset / marker[0])
    return found


def _has_column(path: Location, column: str) -> bool:
    """By which a file of ours is told from another program's of the same name."""
    with suppress(DamagedFile), open_parquet(path) as file:
        return {column, "tracklet", "split"} <= set(file.schema_arrow.names)
    return False


def _impatient(path: Location) -> Location:
    """A reader's housekeeping is not worth waiting out an outage for."""
    if isinstance(path, Path):
        return path
    from data_prep.s3 import s3_path

    return s3_path(str(path), patient=False)
