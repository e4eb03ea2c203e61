"""A command that is to run on a cluster: its words, and the places that they name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import typer

from data_prep.errors import InputError
from data_prep.storage import S3

COMMANDS = (
    "prepare",
    "train",
    "tune",
    "evaluate",
    "embed",
    "inspect",
    "register",
    "promote",
    "doctor",
)
PLACES = ("source", "dataset", "data", "tracks", "keypoints", "out", "report", "sheet", "storage")
SECRETS = re.compile(r"(SECRET|PASSWORD|TOKEN)(_ACCESS_KEY|_KEY)?$")
SHORTEST_SECRET = 12  # a shorter one may be a word of the command by chance


@dataclass(frozen=True)
class RemoteCommand:
    name: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, words: Sequence[str]) -> RemoteCommand:
        """Refuses what the command line would, and anything that a job record must not hold."""
        from jobs.cli import app

        for number, word in enumerate(words, 1):
            refuse_credentials(f"Word {number} of the command", word)
        if not words or words[0] not in COMMANDS:
            raise InputError(f"After `--` comes one of these commands: {', '.join(COMMANDS)}.")
        group: Any = typer.main.get_command(app)
        try:
            context = group.commands[words[0]].make_context(f"gaitfuse {words[0]}", [*words[1:]])
        except typer.Exit:
            raise  # after its --help
        except Exception as error:  # Typer does not export its usage errors
            raise InputError(getattr(error, "format_message", error.__str__)()) from error
        return cls(words[0], context.params)

    def storage(self) -> str | None:
        return self.options.get("storage") or os.environ.get("GAITFUSE_STORAGE") or None

    def needs_storage(self) -> bool:
        has_own_output = self.options.get("report") or self.options.get("sheet")
        return (
            self.name in ("train", "tune", "evaluate", "inspect", "doctor") and not has_own_output
        )

    def local_places(self) -> list[str]:
        """Refuses a relative one, which would lie in the job's own folder and vanish with it."""
        given = self.options | ({"storage": self.storage()} if self.needs_storage() else {})
        values = [given.get(name) or () for name in PLACES]
        places = [each for v in values for each in ([v] if isinstance(v, str) else v)]
        for place in places:
            if not place.startswith((S3, "/")):
                raise InputError(
                    f"'{place}' is a local path, which the cluster does not have. Use an s3:// "
                    "address, or an absolute path that all its nodes share."
                )
        return [place for place in places if not place.startswith(S3)]


def refuse_credentials(what: str, text: str) -> None:
    secrets = [v for k, v in os.environ.items() if SECRETS.search(k) and len(v) >= SHORTEST_SECRET]
    if re.search(r"://[^/@:]*(:[^@]*)?@", text) or any(secret in text for secret in secrets):
        raise InputError(
            f"{what} holds credentials, which the job's record would keep. Put them in the "
            "environment of the cluster's nodes."
        )
