"""The errors that users can mend themselves."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file or key, and the remedy."""


class DamagedFile(InputError):
    """One of a dataset's own files cannot be read."""

    @classmethod
    def at(cls, path: object, cause: object) -> DamagedFile:
        return cls(f"{path} is missing or damaged ({cause}). Copy or prepare the dataset again.")


class LeaseLost(InputError):
    """Another command has taken over the folder that this one was writing."""


class RunFailed(Exception):
    """A run that began well and could not be finished."""


def first_line(error: Exception) -> str:
    """Enough of a library's error to quote in ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(word, options, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(options)}."
