"""Places that users name, local or on S3, and writing that never leaves half a result."""

import errno
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from data_prep.errors import InputError, first_line
from data_prep.permissions import make_folder, restrict

if TYPE_CHECKING:
    from upath import UPath

type Location = Path | UPath

S3 = "s3://"
SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")  # the folder in which a file is written


def local_path(location: str | Path) -> Path:
    """An absolute path, since workers run in another folder than the command."""
    if re.match(r"\w{2,}:/", str(location)):
        raise InputError(f"{location} is not a local path. Use a local or mounted folder.")
    path = Path(location).expanduser().resolve()
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.stat(f"{path}/.")  # noqa: PTH116 (a Path would drop the dot)
    except PermissionError as error:  # which `exists` and `is_file` take for absence
        raise InputError(
            f"You have no access to {path}. Its owner can share it with a group of yours: "
            "see 'Sharing with a team' in docs/training.md."
        ) from error
    return path


def locate(location: str | Location) -> Location:
    """A local path, or an `s3://` address in a bucket that answers."""
    address = str(location)
    if not address.startswith(S3):
        return local_path(address)
    if not re.fullmatch(r"[\w.-]+", address.removeprefix(S3).partition("/")[0]):
        raise InputError(
            "An S3 address is s3://BUCKET/FOLDER. Give credentials and endpoints in the AWS_* "
            "environment variables, not in the address."
        )
    path = _on_s3(address, patient=False)  # a wrong endpoint is not an outage to wait out
    with explaining_s3(path):
        bucket, prefix, _ = path.fs.split_path(path.path)
        path.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
    return _on_s3(address)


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
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            raise  # of the local disk, through which files pass
        raise InputError(
            f"Cannot use {remote}: {first_line(error)}\nCheck the address, AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from error


def open_file(path: Location, read_ahead: bool = True, size: int | None = None) -> IO[bytes]:
    """A known `size` saves a request to S3."""
    if isinstance(path, Path):
        return path.open("rb")
    # A new client, since this may be a forked process.
    client = _on_s3(str(path)).fs
    return client.open(path.path, cache_type="readahead" if read_ahead else "none", size=size)


def text_of(path: Location) -> str | None:
    """None if there is no such file, which on S3 `is_file` would also say after any error."""
    with explaining_s3(path), suppress(FileNotFoundError, NotADirectoryError):
        return path.read_text("utf-8")
    return None


def write_whole(path: Location, contents: str | bytes) -> None:
    with written_whole(path) as partial:
        partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def copy_file(source: Location, target: Location) -> None:
    with explaining_s3(source, target):
        if isinstance(source, Path) and not isinstance(target, Path):
            target.fs.put_file(str(source), target.path)  # S3 shows an object only once it is whole
            return
        with written_whole(target) as partial:
            _download(source, partial)


@contextmanager
def local_copy(folder: Location, names: Iterable[str]) -> Iterator[Path]:
    """The folder itself, or a passing copy of those of its files `names` that exist."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch:
        with explaining_s3(folder):
            for name in names:
                with suppress(FileNotFoundError):
                    _download(folder / name, Path(scratch, name))
        yield Path(scratch)


def files_under(folder: Location) -> list[str]:
    """At any depth, relative to `folder`. Some S3 servers go on listing emptied folders."""
    if isinstance(folder, Path):
        return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())
    with explaining_s3(folder):
        keys, prefix = folder.fs.find(folder.path), f"{folder.path.rstrip('/')}/"
    return sorted(key.removeprefix(prefix) for key in keys if key.startswith(prefix))


def remove_file(path: Location) -> None:
    """Of this very name, if it exists. On S3, `unlink` would take `cam[1]` for a pattern."""
    if isinstance(path, Path):
        path.unlink(missing_ok=True)
        return
    with explaining_s3(path), suppress(FileNotFoundError):
        path.fs.rm_file(path.path)


def remove_folder(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with explaining_s3(folder):
        for name in files_under(folder):
            folder.fs.rm_file(f"{folder.path}/{name}")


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


def names_in(folder: Location) -> list[str]:
    """As `file_names`, and none if there is no such folder."""
    with explaining_s3(folder), suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(folder, Path):
            return file_names(folder)
        paths = (name.rstrip("/") for name in folder.fs.ls(folder.path, detail=False))
        return [path.rpartition("/")[2] for path in paths if path != folder.path.rstrip("/")]
    return []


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


def output_file(location: str | Path, overwrite: bool) -> Location:
    path = locate(location)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return path


@contextmanager
def written_whole(target: Location) -> Iterator[Path]:
    """Yields a local path to write, which becomes `target` only if the block succeeds."""
    if not isinstance(target, Path):
        with tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch:
            yield Path(scratch, target.name)
            copy_file(Path(scratch, target.name), target)
        return
    # Beside the target, since only a rename within one file system is atomic.
    folder = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    make_folder(folder)
    try:
        yield folder / target.name
        restrict(folder / target.name)
        (folder / target.name).replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _download(source: Location, target: Path) -> None:
    if isinstance(source, Path):
        shutil.copyfile(source, target)
    else:
        source.fs.get_file(source.path, str(target))


def _on_s3(address: str, patient: bool = True) -> UPath:
    from data_prep.s3 import s3_path  # s3fs takes half a second to import

    return s3_path(address, patient)
