"""Finding and reading the YAML of recipes and studies, here, on S3, or as `submit` shipped it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

import yaml

from data_prep.errors import InputError, suggest
from data_prep.storage import S3, Location, explaining_s3, locate
from jobs.shipment import shipment

Kind = Literal["recipe", "study"]

FOLDERS: dict[Kind, str] = {"recipe": "recipes", "study": "studies"}
BUILT_IN = {
    kind: {path.stem: path for path in sorted(Path(__file__).with_name(folder).glob("*.yaml"))}
    for kind, folder in FOLDERS.items()
}
MAX_BYTES = 100_000
MAX_EXPANDED, MAX_DEPTH = 200_000, 32  # characters with every alias written out, and levels

type Files = dict[str, tuple[str, str]]

_recorded: ContextVar[Files] = ContextVar("recorded")


def read_settings(kind: Kind, name: str, folder: Location) -> tuple[Location, Any]:
    """The path and contents of a built-in `name`, or of the file of that name in `folder`."""
    key, built_in = json.dumps([str(folder), name]), BUILT_IN[kind]
    if key in shipment().files:
        place, text = shipment().files[key]
        return Path(place), parse_yaml(text, place)
    path = built_in.get(name) or (
        locate(name) if name.startswith(S3) else (folder / str(Path(name).expanduser())).resolve()
    )
    with explaining_s3(path):
        if not path.is_file():
            raise InputError(
                f"'{name}' is no built-in {kind} and no file. {suggest(name, built_in)}"
            )
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a {kind}.")
        settings = parse_yaml(path.read_bytes(), path)
    is_only_here = name not in built_in and isinstance(path, Path)
    if is_only_here and (recorded := _recorded.get(None)) is not None:
        recorded[key] = str(path), yaml.safe_dump(settings, sort_keys=False)
    return path, settings


@contextmanager
def recording() -> Iterator[Files]:
    """The users' files that the block reads."""
    files: Files = {}
    token = _recorded.set(files)
    try:
        yield files
    finally:
        _recorded.reset(token)


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        _check_size(text, source)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:  # the latter for a date such as 2024-13-45
        raise InputError(f"{source} is not valid YAML: {error}") from error


def _check_size(text: str | bytes, source: object) -> None:
    """From the parser's events, since a few lines of aliases can stand for gigabytes."""
    anchored: dict[str | None, tuple[int, int]] = {}  # the size and depth of each
    opened: list[tuple[str | None, int]] = []  # the anchor of each collection, and its start
    deepest, size = [0], 0
    for event in yaml.parse(text, yaml.SafeLoader):
        added = depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            deepest.append(0)
            added = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), depth = opened.pop(), deepest.pop() + 1
            anchored[anchor] = size - start, depth
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = (added := 1 + len(event.value)), 0
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"In {source}, *{event.anchor} contains itself. Remove it.")
            added, depth = anchored.get(event.anchor, (0, 0))
        size, deepest[-1] = size + added, max(deepest[-1], depth)
        if size > MAX_EXPANDED or len(opened) + depth > MAX_DEPTH:
            raise InputError(
                f"With its aliases written out, {source} is over the limit of {MAX_EXPANDED:,} "
                f"characters or {MAX_DEPTH} levels. Write the values plainly."
            )
