"""Finding and reading the YAML of recipes and studies, here or as `submit` shipped it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml

from data_prep.errors import InputError, suggest
from jobs.shipment import shipment

MAX_BYTES = 100_000

Files = dict[str, tuple[str, str]]

_recorded: ContextVar[Files] = ContextVar("recorded")


def read_settings(
    kind: str, name: str, folder: Path, built_in: Mapping[str, Path]
) -> tuple[Path, Any]:
    """The path and contents of a built-in `name`, or of the file of that name in `folder`."""
    key = json.dumps([str(folder), name])
    if key in shipment().files:
        place, text = shipment().files[key]
        return Path(place), parse_yaml(text, place)
    path = built_in.get(name) or (folder / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"'{name}' is no built-in {kind} and no file. {suggest(name, built_in)}")
    settings = parse_yaml(path.read_bytes(), path) if path.stat().st_size <= MAX_BYTES else None
    if name not in built_in and (recorded := _recorded.get(None)) is not None:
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
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error
