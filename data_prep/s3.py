"""S3 through s3fs, made to wait out an outage, and to stop writing when a lease is lost."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fsspec
from botocore import exceptions
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem
from upath import UPath

from data_prep.errors import LeaseLost

PAUSE_S = 2
CHANGES = ("put_object", "complete_multipart_upload", "delete_object")
CONFLICTS = (404, 409, 412)  # the answers to a condition that no longer holds
MOST_CONFLICTS = 5


@dataclass(frozen=True)
class Patience:
    """It travels inside a pickled path, and so brings this module to any process given one."""

    seconds: float = 600


@dataclass(frozen=True)
class Lease:
    """It is held for as long as the object at `address` begins with `owner`."""

    address: str
    owner: str

    def check(self) -> None:
        """Raises `LeaseLost`, or `OSError` if S3 does not answer."""
        try:
            self.compare(s3_path(self.address, patient=False).read_bytes())
        except FileNotFoundError:
            self.compare(b"")
        except exceptions.BotoCoreError as error:
            raise OSError(str(error)) from error

    def compare(self, contents: bytes) -> None:
        if not contents.startswith(self.owner.encode()):
            raise LeaseLost(
                f"Another command took over {self.address.rpartition('/')[0]} while this one was "
                "suspended or cut off, so this one has stopped. The other's work is untouched."
            )


class PatientS3(S3FileSystem):
    """Without a `patience` it is plain s3fs, so that the caller's own use of S3 is unchanged."""

    def __init__(
        self,
        *args: Any,
        patience: Patience | None = None,
        lease: Lease | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self.patience_s, self.lease = patience.seconds if patience else 0, lease

    async def _call_s3(self, method: str, *args: Any, **options: Any) -> Any:
        deadline = time.monotonic() + self.patience_s
        while True:
            try:
                if self.lease and method in CHANGES:
                    return await self._fenced(self.lease, method, *args, **options)
                return await super()._call_s3(method, *args, **options)
            except (OSError, exceptions.BotoCoreError) as error:
                if not is_outage(error) or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(PAUSE_S)

    call_s3 = sync_wrapper(_call_s3)

    async def _fenced(self, lease: Lease, method: str, *args: Any, **options: Any) -> Any:
        """Changes an object only if it is still as it was when the lease was last seen to be ours.

        So a process that is suspended even between the check and the write undoes nobody's work.
        """
        call, target = super()._call_s3, {name: options[name] for name in ("Bucket", "Key")}
        bucket, key, _ = self.split_path(lease.address)
        conflicts = 0
        while True:
            tag, holder = None, b""
            with suppress(FileNotFoundError):
                tag = (await call("head_object", **target))["ETag"]
            with suppress(FileNotFoundError):
                holder = await (await call("get_object", Bucket=bucket, Key=key))["Body"].read()
            lease.compare(holder)
            if method == "delete_object" and not tag:
                return {}
            try:
                return await call(method, *args, **options | _unchanged_since(tag))
            except OSError as error:
                conflicts += 1
                if _status(error) not in CONFLICTS or conflicts == MOST_CONFLICTS:
                    raise


fsspec.register_implementation("s3", PatientS3, clobber=True)


def entity_tag(path: UPath) -> str | None:
    """It changes with the object's contents. None if there is no such object."""
    with suppress(FileNotFoundError):
        return path.fs.call_s3("head_object", **_bucket_and_key(path))["ETag"]
    return None


def write_if_unchanged(path: UPath, text: str, tag: str | None) -> None:
    """Does nothing unless the object still has that entity tag, or is still absent."""
    try:
        path.fs.call_s3("put_object", Body=text, **_bucket_and_key(path), **_unchanged_since(tag))
    except OSError as error:
        if _status(error) not in CONFLICTS:
            raise


def is_outage(error: BaseException) -> bool:
    """A failure of the network or the server, which says nothing about the request."""
    if status := _status(error):
        return status in (408, 429, 500, 502, 503, 504)
    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | TimeoutError)


def s3_path(address: str, patient: bool = True, lease: Lease | None = None) -> UPath:
    # Without a cache of listings, which would miss what workers write.
    return UPath(
        address.rstrip("/"),
        use_listings_cache=False,
        patience=Patience() if patient else None,
        lease=lease,
    )


def _status(error: BaseException) -> int | None:
    if isinstance(answer := error.__cause__, exceptions.ClientError):
        return answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return None


def _unchanged_since(tag: str | None) -> dict[str, str]:
    return {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}


def _bucket_and_key(path: UPath) -> dict[str, str]:
    bucket, key, _ = path.fs.split_path(path.path)
    return {"Bucket": bucket, "Key": key}
