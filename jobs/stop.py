"""`gaitfuse stop`: ends a submitted job. The same --name resumes it from what it has saved."""

import time

from cluster.job_server import JobServer
from jobs.logs import POLL_S
from jobs.status import Status

PATIENCE_S = 60


def stop(job: str, *, address: str | None = None) -> Status:
    """Returns once it has ended."""
    server, deadline = JobServer(address), time.monotonic() + PATIENCE_S
    server.stop(job)
    while (found := server.job(job)).exit_code is None and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return Status([found])
