"""Keeping other commands out of a folder, until a block ends or its process dies."""

import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from data_prep.errors import InputError, LeaseLost
from data_prep.heartbeat import heartbeat
from data_prep.permissions import file_mode, make_folder
from data_prep.storage import Location, explaining_s3, remove_file

if TYPE_CHECKING:
    from upath import UPath

    from data_prep.s3 import Lease

LOCK = ".lock"
HEARTBEAT_S, DEAD_AFTER_S, POLL_S = 3.0, 15.0, 0.3

_held: list[Lease] = []


def locked(folder: Location, refusal: str) -> AbstractContextManager[Location]:
    """Yields the folder to write through. On S3 such a write fails once the lease is lost."""
    return _file_lock(folder, refusal) if isinstance(folder, Path) else _lease(folder, refusal)


def check_leases() -> None:
    """For writes that go elsewhere, such as to MLflow. An outage says nothing about a lease."""
    for lease in _held:
        with suppress(OSError):
            lease.check()


@contextmanager
def _file_lock(folder: Path, refusal: str) -> Iterator[Path]:
    make_folder(folder)
    try:
        lock = FileLock(folder / LOCK, timeout=0, mode=file_mode(folder)).acquire()
    except Timeout:
        raise InputError(refusal) from None
    with lock:
        try:
            yield folder
        finally:
            remove_file(folder / LOCK)


@contextmanager
def _lease(folder: UPath, refusal: str) -> Iterator[UPath]:
    """S3 has no locks. The holder keeps changing an object, so one that stands still is free."""
    from data_prep.s3 import Lease, entity_tag, s3_path, write_if_unchanged

    lease, beats = Lease(str(folder / LOCK), secrets.token_hex(8)), count()
    with explaining_s3(folder):
        first, deadline = entity_tag(folder / LOCK), time.monotonic() + DEAD_AFTER_S
        while (latest := entity_tag(folder / LOCK)) and time.monotonic() < deadline:
            if latest != first:
                raise InputError(refusal)
            time.sleep(POLL_S)
        write_if_unchanged(folder / LOCK, lease.owner, latest and first)
        try:
            lease.check()
        except LeaseLost:  # to another that came at the same moment
            raise InputError(refusal) from None
    fenced = s3_path(str(folder), lease=lease)

    def renew() -> None:
        with explaining_s3(folder):
            (fenced / LOCK).write_text(f"{lease.owner} {next(beats)}")

    with heartbeat(renew, HEARTBEAT_S, lambda: remove_file(fenced / LOCK)):
        _held.append(lease)
        try:
            yield fenced
        finally:
            _held.remove(lease)
