"""S3 through s3fs, made to wait out an outage."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import fsspec
from botocore import exceptions
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem
from upath import UPath

PAUSE_S = 2


@dataclass(frozen=True)
class Patience:
    """It travels inside a pickled path, and so brings this module to any process given one."""

    seconds: float = 600


class PatientS3(S3FileSystem):
    """Without a `patience` it is plain s3fs, so that the caller's own use of S3 is unchanged."""

    def __init__(self, *args: Any, patience: Patience | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.patience_s = patience.seconds if patience else 0

    async def _call_s3(self, *args: Any, **options: Any) -> Any:
        deadline = time.monotonic() + self.patience_s
        while True:
            try:
                return await super()._call_s3(*args, **options)
            except (OSError, exceptions.BotoCoreError) as error:
                if not is_outage(error) or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(PAUSE_S)

    call_s3 = sync_wrapper(_call_s3)


fsspec.register_implementation("s3", PatientS3, clobber=True)


def is_outage(error: BaseException) -> bool:
    """A failure of the network or the server, which says nothing about the request."""
    if isinstance(answer := error.__cause__, exceptions.ClientError):
        status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in (408, 429, 500, 502, 503, 504)
    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | TimeoutError)


def s3_path(address: str, patient: bool = True) -> UPath:
    # Without a cache of listings, which would miss what workers write.
    return UPath(
        address.rstrip("/"), use_listings_cache=False, patience=Patience() if patient else None
    )
