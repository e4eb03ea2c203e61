"""`gaitfuse logs`: what a submitted job has printed."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cluster.job_server import Job, JobServer, Unreachable
from jobs.console import errors, note
from jobs.submitted import RESULT_MARK

POLL_S = 1
LOG_BYTES_PER_S = 100_000  # the server sends the whole log each time
PATIENCE_S = 120  # for a tunnel that has dropped
RAYS_CHATTER = re.compile(
    r"Runtime env is setting up|^Running entrypoint|worker processes have been"
)
NO_SUCH_PROGRAM, KILLED = 127, 137


@dataclass(frozen=True)
class JobResult:
    job: str
    state: str
    exit_code: int | None  # of the command, once it has ended
    output: str = ""  # its standard output
    result: Any = None  # the same, parsed, if it was given --json

    @classmethod
    def of(cls, job: Job, log: str = "") -> JobResult:
        lines = [line for line in log.split("\n") if line.startswith(RESULT_MARK)]
        output, result = "".join(f"{line.removeprefix(RESULT_MARK)}\n" for line in lines), None
        with suppress(ValueError):
            result = json.loads(output)
        return cls(job.id, job.state, job.exit_code, output, result)


@dataclass(frozen=True)
class Logs:
    job: str
    state: str
    log: str


def logs(job: str, *, address: str | None = None, follow: bool = False) -> Logs | JobResult:
    """With `follow`, goes on as `submit` would have."""
    server = JobServer(address)
    if follow:
        return followed(server, job)
    return Logs(job, server.job(job).state, server.logs(job).replace(f"\n{RESULT_MARK}", "\n"))


def followed(server: JobServer, id: str) -> JobResult:
    """Shows the job's notes until it ends. The job goes on if this is interrupted."""
    shown, heard = 0, time.monotonic()
    how = f"{id} --address {server.address}"
    again = f"Follow it with `gaitfuse logs --follow {how}`, or end it with `gaitfuse stop {how}`."
    try:
        while True:
            try:
                job, log = server.job(id), server.logs(id)
            except Unreachable as error:
                if time.monotonic() - heard > PATIENCE_S:
                    raise Unreachable(f"{error}\nThe job may still be running. {again}") from None
                time.sleep(POLL_S)
                continue
            lines, heard = log.split("\n")[:-1], time.monotonic()
            for line in lines[shown:]:
                if not line.startswith(RESULT_MARK) and not RAYS_CHATTER.search(line):
                    errors.print(line)
            shown = max(shown, len(lines))
            if job.exit_code is not None:
                _explain_end(job)
                return JobResult.of(job, log)
            time.sleep(POLL_S + len(log) / LOG_BYTES_PER_S)
    except KeyboardInterrupt:
        note(f"The job goes on. {again}")
        raise


def _explain_end(job: Job) -> None:
    if job.exit_code == NO_SUCH_PROGRAM:
        note("The head node has no `python` on its PATH. Start Ray from an activated environment.")
    elif job.exit_code == KILLED:
        note("The job's command was killed. Submit it again, with its --name, to resume it.")
    elif job.message or job.state == "stopped":
        note(job.message or "The job was stopped.")
