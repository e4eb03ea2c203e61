"""Notes and progress, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_LINE_EVERY_S = 15

# Names and paths come from users, so nothing in them may be read as markup.
errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


_said: ContextVar[set[str]] = ContextVar("said")


def note(message: str) -> None:
    if message not in (said := _said.get(set())):
        said.add(message)
        errors.print(message)


@contextmanager
def without_repeats() -> Iterator[None]:
    """For commands that plan many runs, most of which give the same notes."""
    token = _said.set(set())
    try:
        yield
    finally:
        _said.reset(token)


class Bar:
    """A progress bar on a terminal, and an occasional line in a log."""

    def __init__(self, display: Progress, title: str, total: int | None) -> None:
        self.display = display
        self.task_id = display.add_task(title, total=total, detail="")
        self.last_line = time.monotonic()

    def advance(self, count: int, detail: str = "") -> None:
        self.display.update(self.task_id, advance=count, detail=detail)
        task = self.display.tasks[0]
        is_due = task.finished or time.monotonic() - self.last_line > LOG_LINE_EVERY_S
        if is_due and not errors.is_terminal:
            self.last_line = time.monotonic()
            left = f"{timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            done = f"{task.completed}/{task.total}".removesuffix("/None")
            parts = (f"{task.description} {done}", left, detail)
            note("  ".join(filter(None, parts)))


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Bar]:
    display = Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[detail]}", markup=False),
        console=errors,
        disable=not errors.is_terminal,
        redirect_stdout=False,
    )
    with display:
        yield Bar(display, title, total)
