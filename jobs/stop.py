"""`gaitfuse stop`: ends a submitted job. The same --name resumes it from what it has saved."""

import time

from cluster.job_server import JobServer
from data_prep.errors import RunFailed
from jobs.logs import POLL_S
from jobs.status import Status

PATIENCE_S = 90


def stop(job: str, *, address: str | None = None) -> Status:
    """Returns once it has ended."""
    server, deadline = JobServer(address), time.monotonic() + PATIENCE_S
    server.stop(job)
    while (found := server.job(job)).exit_code is None:
        if time.monotonic() > deadline:
            raise RunFailed(f"{job} was told to stop {PATIENCE_S} seconds ago, and still runs.")
        time.sleep(POLL_S)
    return Status([found])
