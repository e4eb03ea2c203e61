"""Refusing a mistyped name at once, before the seconds that importing PyTorch takes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_prep.schema import Manifest
from data_prep.storage import local_path
from jobs.settings_files import BUILT_IN, read_settings
from jobs.workspace import find_model, storage_name


def check_names(arguments: Mapping[str, Any]) -> None:
    """Leaves addresses to the job, since asking a server twice is no saving."""

    def local(key: str) -> list[str]:
        given = arguments.get(key) or []
        return [each for each in ([given] if isinstance(given, str) else given) if ":/" not in each]

    for kind in BUILT_IN:
        for name in local(kind):
            read_settings(kind, name, Path())
    for place in local("data"):
        Manifest.read(local_path(place))
    if ":/" not in (storage := storage_name(arguments.get("storage"))):
        for name in (*local("model"), *local("run"), *local("init")):
            find_model(name, local_path(storage))
