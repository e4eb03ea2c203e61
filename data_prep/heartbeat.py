"""Showing other commands, through an object on S3, that this one is alive."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from data_prep.errors import InputError

LAST_CALL_S = 15


@contextmanager
def heartbeat(
    beat: Callable[[], object], seconds: float, last: Callable[[], object]
) -> Iterator[None]:
    """Calls `beat` in the background while the block runs, and then `last`. Either may fail."""
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(seconds):
            with suppress(InputError):
                beat()
        with suppress(InputError):
            last()

    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(LAST_CALL_S)  # or else S3 is down, and what is left there will lapse
