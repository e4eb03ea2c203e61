"""A cluster's job server, through Ray's Jobs API. Its failures come with their remedies."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cluster.errors import ClusterError
from cluster.session import environment

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

STOPPED = 130  # as after Ctrl-C
TOKEN_REMEDY = (
    "Put the cluster's token in RAY_AUTH_TOKEN, or in the file that RAY_AUTH_TOKEN_PATH names, or "
    "in ~/.ray/auth_token. For a cluster without authentication, set RAY_AUTH_MODE=disabled."
)


class Unreachable(ClusterError):
    """The job server does not answer. The job may well be running."""


@dataclass(frozen=True)
class Job:
    id: str
    state: str  # pending, running, succeeded, failed or stopped
    command: str
    exit_code: int | None  # once it has ended
    message: str  # Ray's own, if the job ended before or without its command
    started: float  # as Unix time


class JobServer:
    def __init__(self, address: str | None) -> None:
        self.address = _checked(address or os.environ.get("RAY_API_SERVER_ADDRESS"))
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray's client prefers its variables to the address that it is given.
        with self._explaining(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self.client = JobSubmissionClient(self.address)

    def submit(
        self, id: str, entrypoint: str, folder: Path, variables: Mapping[str, str], command: str
    ) -> None:
        """All but the contents of `folder` stays in the job's record."""
        with self._explaining():
            self.client.submit_job(
                entrypoint=entrypoint,
                submission_id=id,
                runtime_env={"working_dir": str(folder), "env_vars": dict(variables)},
                metadata={"gaitfuse": command},
            )

    def jobs(self) -> list[Job]:
        """gaitfuse's, oldest first."""
        with self._explaining():
            ours = [each for each in self.client.list_jobs() if "gaitfuse" in (each.metadata or {})]
        return sorted(map(_job, ours), key=lambda job: job.started)

    def job(self, id: str) -> Job:
        with self._explaining(id):
            return _job(self.client.get_job_info(id))

    def logs(self, id: str) -> str:
        with self._explaining(id):
            return self.client.get_job_logs(id)

    def stop(self, id: str) -> None:
        with self._explaining(id):
            self.client.stop_job(id)

    @contextmanager
    def _explaining(self, id: str | None = None) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError as error:
            fault = "refused the token" if "Forbidden" in str(error) else "needs its token"
            raise ClusterError(f"The cluster at {self.address} {fault}. {TOKEN_REMEDY}") from None
        except (OSError, RuntimeError, ValueError) as error:
            if id and "status code 404" in str(error):
                raise ClusterError(
                    f"There is no job '{id}'. `gaitfuse status` lists them."
                ) from None
            raise Unreachable(
                f"Cannot use the job server at {self.address}: {str(error).strip()[:300]}\nIt is "
                "Ray's dashboard, usually on port 8265 of the head node or of a tunnel to it."
            ) from None


def _checked(address: str | None) -> str:
    if not address:
        raise ClusterError(
            "Name the cluster: --address http://HOST:8265, or RAY_API_SERVER_ADDRESS."
        )
    address = address if "://" in address else f"http://{address}"
    if "@" in address or "?" in address:
        raise ClusterError(f"An address holds no credentials. {TOKEN_REMEDY}")
    if urlsplit(address).scheme not in ("http", "https"):
        raise ClusterError(f"{address} is no job server's address. Write http://HOST:8265.")
    return address


def _job(details: JobDetails) -> Job:
    state, code = details.status.value.lower(), details.driver_exit_code
    if state == "stopped":
        code = STOPPED
    elif state == "failed":
        code = 128 - code if code and code < 0 else code or 1  # as a shell reports a signal
    is_rays = state == "failed" and not details.driver_exit_code
    return Job(
        details.submission_id or "",
        state,
        (details.metadata or {}).get("gaitfuse") or details.entrypoint,
        code if details.status.is_terminal() else None,
        (details.message or "").strip() if is_rays else "",
        (details.start_time or 0) / 1000,
    )
