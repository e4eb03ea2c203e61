"""Names of people and cameras that look the same are the same."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from data_prep.errors import InputError


@lru_cache(maxsize=2**16)
def as_read(name: str) -> str:
    """Without what a reader cannot see: Unicode's several forms, stray spaces, invisible marks."""
    visible = (
        character
        for character in unicodedata.normalize("NFKC", name)
        if character.isspace() or unicodedata.category(character) not in ("Cc", "Cf")
    )
    return " ".join("".join(visible).split())


def one_spelling(names: Iterable[str], settled: Iterable[str] = ()) -> dict[str, str]:
    """For each name the one to use: the `settled` one that reads the same, or else the plainest."""
    names, chosen = set(names), {as_read(name): name for name in settled}
    for name in sorted(names, key=lambda name: (name != as_read(name), name)):
        chosen.setdefault(as_read(name), name)
    return {name: chosen[as_read(name)] for name in names}


def check_letter_case(column: str, names: Iterable[str], settled: Iterable[str] = ()) -> None:
    settled = set(settled)
    first = {as_read(name).casefold(): name for name in settled}
    for name in sorted(set(names) - settled):
        if (other := first.setdefault(as_read(name).casefold(), name)) != name:
            raise InputError(
                f"The {column} '{name}' is also written '{other}'. Use one spelling, or names that "
                "differ by more than letter case."
            )


def differing_in_zeros(names: Iterable[str]) -> list[list[str]]:
    """Such as 7 and 007, of which a spreadsheet makes the one from the other."""
    groups = defaultdict(list)
    for name in sorted(set(names)):
        groups[re.sub(r"(?<!\d)0+(?=\d)", "", name)].append(name)
    return [group for group in groups.values() if len(group) > 1]
