"""MLflow stores absolute paths. Once a storage folder has moved, they are brought up to date."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from data_prep.schema import MANIFEST

ARTIFACTS = "artifacts"
# MLflow's client can change none of these.
PATH_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
BUSY_S = 60


def follow_move(database: Path) -> None:
    """Changes only paths whose files are really beside the database, in one transaction."""
    here = database.resolve().parent / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=BUSY_S)) as connection, connection:
        places = connection.execute("SELECT DISTINCT artifact_location FROM experiments")
        for (old,) in places.fetchall():
            if (there := local_place(old)) and there != here and there.name == ARTIFACTS:
                _follow(connection, old, there, here)


def local_place(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return (
        Path(unquote(parts.path)) if parts.scheme == "file" else None if parts.scheme else Path(uri)
    )


def _follow(connection: sqlite3.Connection, old: str, there: Path, here: Path) -> None:
    moved = 0
    for table, column in PATH_COLUMNS:
        for row, uri in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
            inner = (uri or "").removeprefix(f"{old}/")
            if uri and inner != uri and (here / inner).is_dir():
                change = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                moved += connection.execute(change, (f"{here.as_uri()}/{inner}", row)).rowcount
    if not moved and (there.exists() or not here.exists()):
        return  # an experiment that keeps its files elsewhere on purpose
    change = "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?"
    connection.execute(change, (here.as_uri(), old))
    tags = connection.execute("SELECT run_uuid, value FROM tags WHERE key = 'dataset.locations'")
    for run, value in tags.fetchall():
        places = [_dataset_now(each, there.parent, here.parent) for each in json.loads(value)]
        if places != json.loads(value):
            change = "UPDATE tags SET value = ? WHERE run_uuid = ? AND key = ?"
            connection.execute(change, (json.dumps(places), run, "dataset.locations"))
            connection.execute(change, (" + ".join(places), run, "dataset.path"))


def _dataset_now(location: str, old_storage: Path, storage: Path) -> str:
    """A dataset may have moved along, inside the storage folder or beside it."""
    if not (old := Path(location)).is_absolute():
        return location
    new = (storage / os.path.relpath(old, old_storage)).resolve()
    has_left = old.is_relative_to(old_storage) or not old.exists()
    return str(new) if has_left and (new / MANIFEST).is_file() else location
