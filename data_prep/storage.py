"""Paths that users give, and writing that never leaves half a result."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_prep.errors import InputError


def local_path(location: str | Path) -> Path:
    """An absolute path, since workers run in another folder than the command."""
    if re.match(r"\w{2,}:/", str(location)):
        raise InputError(f"{location} is not a local path. Use a local or mounted folder.")
    return Path(location).expanduser().resolve()


def output_file(location: str | Path, overwrite: bool) -> Path:
    path = local_path(location)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return path


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on `target`'s file system, from which a rename is atomic."""
    folder = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """Yields a path to write, which becomes `target` only if the block succeeds."""
    with scratch_beside(target) as folder:
        yield folder / target.name
        (folder / target.name).replace(target)
