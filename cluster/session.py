"""A connection to Ray: the cluster at RAY_ADDRESS, or an embedded one that ends with the block."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from cluster import isolation
from cluster.errors import ClusterError

CONNECT_TIMEOUT_S = 10
OBJECT_STORE_BYTES = 2**30  # pixels travel through files, so the store holds only plans
CORE_DAEMONS = ("gcs_server", "raylet")

DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would build each worker an environment
}
# Prestarted workers lack our runtime_env, and go unused.
EMBEDDED = isolation.SETTINGS | {"RAY_enable_worker_prestart": "0"}


@contextmanager
def ray_session() -> Iterator[None]:
    """A connection that is open already is left open."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    settings = DEFAULTS | (EMBEDDED if address == "local" else {})
    unset = {name: value for name, value in settings.items() if name not in os.environ}
    with environment(unset), isolation.as_if_imported_now(), isolation.private_folder() as empty:
        from ray.job_config import JobConfig

        # Workers import from the driver's current folder and its script's, where a user's own
        # `jobs/` would shadow ours. This entry goes ahead of both.
        ours_first = JobConfig(_py_driver_sys_path=[str(Path(__file__).parents[1])])
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False, "job_config": ours_first}
        daemons: set[psutil.Process] = set()
        try:
            if address == "local":
                with chdir(empty), _ctrl_c_deferred():
                    before = set(psutil.Process().children())
                    _start(empty, quiet)
                    daemons = set(psutil.Process().children()) - before
            else:
                with chdir(empty):
                    _join(address, quiet)
            yield
        finally:
            with _ctrl_c_deferred():
                _stop(daemons)


def _start(empty: Path, options: dict) -> None:
    import ray

    # Even with usage statistics off, Ray probes the clouds' metadata addresses unless this file
    # is in its home. Only Ray's daemons see that home; workers get the real one.
    (empty / "ray_bootstrap_config.yaml").write_text("{}")
    real_home = {"env_vars": {"HOME": str(Path.home())}}
    with environment(dict.fromkeys(("HOME", "RAY_TMPDIR", isolation.RENDEZVOUS), str(empty))):
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            runtime_env=real_home,
            **options,
        )


def _stop(daemons: set[psutil.Process]) -> None:
    """Ray leaves its agents and workers to notice that it has gone, which young ones never do."""
    import ray

    offspring = []
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            offspring += daemon.children(recursive=True)
            if daemon.name() not in CORE_DAEMONS:
                daemon.kill()  # or Ray waits a second for it to stop by itself
    ray.shutdown(wait_for_processes=True)
    for process in offspring:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _join(address: str, options: dict) -> None:
    import ray

    try:
        if address != "auto":
            head = urlsplit(f"//{address}")
            if head.port is None:
                raise ValueError("it is not of the form HOST:PORT")
            # Ray itself would go on trying for many minutes.
            socket.create_connection((head.hostname, head.port), CONNECT_TIMEOUT_S).close()
        ray.init(address, **options)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ClusterError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}\nSet it to the head "
            "node's HOST:PORT, with the cluster's RAY_AUTH_TOKEN, or unset it to run here."
        ) from error


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Ray cannot clean up after a start or a stop that was cut short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for the length of the block."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
