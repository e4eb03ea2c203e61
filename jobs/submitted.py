"""Where a submitted job begins, on the cluster's head node."""

import io
import sys
from contextlib import redirect_stdout

RESULT_MARK = "[result] "  # a job has one log, in which this tells standard output apart


def main() -> None:
    try:
        from cluster.session import ray_session
        from jobs.cli import app
        from jobs.cli_running import explained
    except ImportError as error:
        print(
            f"Error: {sys.executable}, the `python` on the head node's PATH, lacks {error.name}. "
            "Start Ray from an activated environment in which gaitfuse is installed."
        )
        sys.exit(2)
    result = io.StringIO()
    try:
        with explained(), ray_session():
            _check_and_unpack()
            with redirect_stdout(result):
                app(prog_name="gaitfuse")
    finally:
        print("".join(RESULT_MARK + line for line in result.getvalue().splitlines(True)), end="")


def _check_and_unpack() -> None:
    from pathlib import Path

    from data_prep.errors import InputError
    from jobs.preflight import has_several_nodes, refuse_local_disk
    from jobs.pretrained import unpack_pretrained
    from jobs.remote_command import RemoteCommand

    command = RemoteCommand.parse(sys.argv[1:])
    if command.needs_storage() and not command.storage():
        raise InputError(
            "A job's own folder vanishes with it. Name a place for its results, as --storage "
            "s3://BUCKET/FOLDER or in GAITFUSE_STORAGE."
        )
    for place in command.local_places():
        if has_several_nodes() and command.name != "doctor":
            refuse_local_disk(Path(place).resolve())
    if command.name != "prepare":  # whose workers load the model
        unpack_pretrained()


if __name__ == "__main__":
    main()
