"""`gaitfuse status`: the state of one submitted job, or of all."""

from dataclasses import dataclass

from cluster.job_server import Job, JobServer


@dataclass(frozen=True)
class Status:
    jobs: list[Job]


def status(job: str | None = None, *, address: str | None = None) -> Status:
    server = JobServer(address)
    return Status([server.job(job)] if job else server.jobs())
