"""Keeping other commands out of a folder, until a block ends or its process dies."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from data_prep.errors import InputError
from data_prep.storage import Location, explaining_s3, text_of

LOCK = ".lock"
HEARTBEAT_S, DEAD_AFTER_S, SETTLE_S = 3.0, 15.0, 0.3


def locked(folder: Location, refusal: str) -> AbstractContextManager[None]:
    return _file_lock(folder, refusal) if isinstance(folder, Path) else _lease(folder, refusal)


@contextmanager
def _file_lock(folder: Path, refusal: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise InputError(refusal) from None
    with lock:
        try:
            yield
        finally:
            (folder / LOCK).unlink(missing_ok=True)


@contextmanager
def _lease(folder: Location, refusal: str) -> Iterator[None]:
    """S3 has no locks. The holder keeps changing an object, so one that stands still is free."""
    lease, owner, released = folder / LOCK, secrets.token_hex(8), threading.Event()
    with explaining_s3(folder):
        first, deadline = text_of(lease), time.monotonic() + DEAD_AFTER_S
        while (latest := text_of(lease)) and time.monotonic() < deadline:
            if latest != first:
                raise InputError(refusal)
            time.sleep(SETTLE_S)
        lease.write_text(owner)
        time.sleep(SETTLE_S)  # of two that write at once, the later one wins
        if text_of(lease) != owner:
            raise InputError(refusal)

    def renew() -> None:
        for beat in count():
            if released.wait(HEARTBEAT_S):
                return
            with suppress(InputError), explaining_s3(folder):
                lease.write_text(f"{owner} {beat}")

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join(HEARTBEAT_S)
        if not renewing.is_alive():  # or else S3 is down, and the lease will lapse
            with suppress(InputError), explaining_s3(folder):
                lease.unlink(missing_ok=True)
