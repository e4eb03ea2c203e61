"""From a command to its job, and from the job's end to output and an exit status."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from importlib import import_module
from typing import Any

import typer

from cluster.errors import ClusterError
from data_prep.errors import InputError, RunFailed
from jobs.console import note

CHECKING_THEMSELVES = ("doctor", "logs", "status", "stop", "submit")


@contextmanager
def explained() -> Iterator[None]:
    """Ends the process without a traceback, after a failure that is not the program's own."""
    try:
        yield
    except (InputError, ClusterError, OSError, RunFailed) as error:
        note(f"Error: {error}")
        sys.exit(1 if isinstance(error, RunFailed) else 2)
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)


def run_job(name: str, show: Callable[[Any], None], /, as_json: bool, **arguments: Any) -> None:
    """Calls the function `name` of the module `jobs.<name>`, whose parameters are the command's."""
    with explained(), redirect_stdout(sys.stderr):  # whatever a library prints is not the result
        if name not in CHECKING_THEMSELVES:
            from jobs.early_checks import check_names

            check_names(arguments)
        result = getattr(import_module(f"jobs.{name}"), name)(**arguments)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        show(result)
    raise typer.Exit(getattr(result, "exit_code", None) or 0)
