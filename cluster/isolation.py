"""Keeping the embedded Ray to this machine and this user. Ray has no public way to some of it."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RENDEZVOUS = "GAITFUSE_RENDEZVOUS"  # in an embedded Ray's processes: a folder that they all share
# Ray reads these once, when it is imported. The name of the first is misleading: 0 means loopback.
SETTINGS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
if sys.platform == "linux":
    SETTINGS |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
LONGEST_FOLDER = 35  # Ray's sockets lie 68 characters below it, and their paths may have 103


@contextmanager
def private_folder() -> Iterator[Path]:
    """For all that Ray writes, which it would leave in a folder that everybody can change."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    Path(parent).mkdir(parents=True, exist_ok=True)
    is_short = len(parent) + len("/gaitfuse-12345678") <= LONGEST_FOLDER
    with tempfile.TemporaryDirectory(
        prefix="gaitfuse-", dir=parent if is_short else "/tmp", ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


@contextmanager
def as_if_imported_now() -> Iterator[None]:
    """The caller may have imported Ray before our settings were in the environment."""
    from ray._private import ray_constants

    variables = {
        "ENABLE_RAY_CLUSTER": "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    }
    before = {name: getattr(ray_constants, name) for name in variables}
    for name, variable in variables.items():
        setattr(ray_constants, name, ray_constants.env_bool(variable, before[name]))
    try:
        yield
    finally:
        vars(ray_constants).update(before)
