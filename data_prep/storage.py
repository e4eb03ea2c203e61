"""Places that users name, local or on S3, and writing that never leaves half a result."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

from data_prep.errors import InputError, first_line

if TYPE_CHECKING:
    from upath import UPath

Location: TypeAlias = "Path | UPath"

S3 = "s3://"
SCRATCH_SUFFIX, LOCK = ".partial", ".lock"


def local_path(location: str | Path) -> Path:
    """An absolute path, since workers run in another folder than the command."""
    if re.match(r"\w{2,}:/", str(location)):
        raise InputError(f"{location} is not a local path. Use a local or mounted folder.")
    return Path(location).expanduser().resolve()


def locate(location: "str | Location") -> Location:
    """A local path, or an `s3://` address in a bucket that answers."""
    address = str(location)
    if not address.startswith(S3):
        return local_path(address)
    if not re.fullmatch(r"[\w.-]+", address.removeprefix(S3).partition("/")[0]):
        raise InputError(
            "An S3 address is s3://BUCKET/FOLDER. Give credentials and endpoints in the AWS_* "
            "environment variables, not in the address."
        )
    path = _on_s3(address)
    with explaining_s3(path):
        bucket, prefix, _ = path.fs.split_path(path.path)
        path.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
    return path


@contextmanager
def explaining_s3(*places: Location) -> Iterator[None]:
    """S3's errors do not say which address they are about."""
    remote = " or ".join(str(place) for place in places if not isinstance(place, Path))
    if not remote:
        yield
        return
    from botocore.exceptions import BotoCoreError

    try:
        yield
    except (BotoCoreError, OSError) as error:
        raise InputError(
            f"Cannot use {remote}: {first_line(error)}\nCheck the address, AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from error


def open_file(path: Location, read_ahead: bool = True) -> IO[bytes]:
    if isinstance(path, Path):
        return path.open("rb")
    # A new client, since this may be a forked process.
    return _on_s3(str(path)).fs.open(path.path, cache_type="readahead" if read_ahead else "none")


def read_files(folder: Location, names: Sequence[str], most_bytes: int) -> list[bytes | str]:
    """Up to `most_bytes` of each file, or else why it cannot be had.

    An outage is raised, since it says nothing about the file.
    """
    lasting = FileNotFoundError, PermissionError, IsADirectoryError
    results: list[bytes | str] = []
    if isinstance(folder, Path):
        for name in names:
            try:
                with open(f"{folder}/{name}", "rb") as file:  # noqa: PTH123
                    results.append(file.read(min(os.fstat(file.fileno()).st_size, most_bytes)))
            except lasting as error:
                results.append(str(error.strerror))
        return results
    keys = [f"{folder.path.rstrip('/')}/{name}" for name in names]
    for got in folder.fs.cat_ranges(keys, 0, most_bytes, on_error="return") if keys else []:
        if isinstance(got, bytes):
            results.append(got)
        elif isinstance(got, lasting):
            results.append(first_line(got))
        elif "InvalidRange" in repr(got.__cause__):  # an empty file has no first byte
            results.append(b"")
        else:
            raise got
    return results


def file_names(folder: Location) -> list[str]:
    if isinstance(folder, Path):
        return os.listdir(folder)  # noqa: PTH208
    return [path.name for path in folder.iterdir()]


def file_versions(folder: Location, names: Iterable[str]) -> list[object]:
    """For each file something that changes when it does, without reading it."""
    if not isinstance(folder, Path):
        listed = folder.fs.ls(folder.path, detail=True) if folder.exists() else []
        tags = {entry["name"].rpartition("/")[2]: entry.get("ETag") for entry in listed}
        return [tags.get(name) for name in names]
    versions: list[object] = []
    for name in names:
        versions.append(None)
        with suppress(OSError):
            status = os.stat(f"{folder}/{name}")  # noqa: PTH116
            versions[-1] = (status.st_size, status.st_mtime_ns, status.st_mode)
    return versions


def output_file(location: str | Path, overwrite: bool) -> Path:
    path = local_path(location)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return path


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Keeps other commands out of a folder, until the block ends or the process dies."""
    from filelock import FileLock, Timeout  # a served model does not have it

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
def written_whole(target: Location) -> Iterator[Path]:
    """Yields a local path to write, which becomes `target` only if the block succeeds."""
    if not isinstance(target, Path):
        with tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch:
            yield Path(scratch, target.name)
            target.fs.put_file(str(Path(scratch, target.name)), target.path)
        return
    # Beside the target, since only a rename within one file system is atomic.
    folder = target.with_name(f".{target.name}.{secrets.token_hex(4)}{SCRATCH_SUFFIX}")
    folder.mkdir(parents=True)
    try:
        yield folder / target.name
        (folder / target.name).replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _on_s3(address: str) -> "UPath":
    from upath import UPath  # with s3fs, it takes half a second to import

    # Without a cache of listings, which would miss what workers write.
    return UPath(address.rstrip("/"), use_listings_cache=False)
