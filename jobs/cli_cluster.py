"""The commands that deal with a cluster."""

from typing import Annotated

import typer
from typer import Argument, Option

from jobs import display
from jobs.cli_options import Address, Datasets, DeviceChoice, JobId, Json, Storage
from jobs.cli_running import run_job

app = typer.Typer()


@app.command(
    epilog="Example: gaitfuse submit --address http://localhost:8265 -- train fusion --data "
    "s3://bucket/walkers --name first"
)
def submit(
    command: Annotated[
        list[str],
        Argument(metavar="COMMAND", help="After `--`, what you would type after `gaitfuse`."),
    ],
    address: Address = None,
    wait: Annotated[bool, Option(help="Show its log, and exit with its status.")] = True,
    as_json: Json = False,
) -> None:
    """Run a command on a Ray cluster. It takes this code and your recipe files along."""
    run_job("submit", display.show_job, **locals())


@app.command(epilog="Example: gaitfuse status --address http://localhost:8265")
def status(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="[default: all of them]")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Show the state of submitted jobs."""
    run_job("status", display.show_status, **locals())


@app.command(epilog="Example: gaitfuse logs train-20270102-153000-1a2b --follow")
def logs(
    job: JobId,
    address: Address = None,
    follow: Annotated[
        bool, Option("--follow", help="Go on until it ends, and exit with its status.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what a submitted job has printed."""
    run_job("logs", display.show_job if follow else display.show_logs, **locals())


@app.command(epilog="Example: gaitfuse stop train-20270102-153000-1a2b")
def stop(job: JobId, address: Address = None, as_json: Json = False) -> None:
    """End a submitted job. The same command, with the same --name, resumes it."""
    run_job("stop", display.show_status, **locals())


@app.command(epilog="Example: gaitfuse submit -- doctor --data s3://bucket/walkers --workers 8")
def doctor(
    data: Datasets = [],  # noqa: B006
    workers: Annotated[int, Option(min=1, help="How many must fit.")] = 1,
    device: DeviceChoice = "auto",
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Check a cluster. Its versions agree, and every node reaches data, storage and tracker."""
    run_job("doctor", display.show_checks, **locals())
