"""MLflow stores absolute paths. Once a storage folder has moved, they are brought up to date."""

import json
import os
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path
from urllib.parse import unquote, urlsplit

from data_prep.errors import InputError
from data_prep.schema import MANIFEST, Manifest, joint_fingerprint
from data_prep.storage import locate

ARTIFACTS = "artifacts"
# MLflow's client can change none of these.
PATH_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
BUSY_S = 60


def follow_move(database: Path, is_own: bool) -> None:
    """Changes only paths whose files are really beside the database, in one transaction.

    In the storage folder's own database, new files go there in any case.
    """
    here = database.resolve().parent / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=BUSY_S)) as connection, connection:
        places = connection.execute("SELECT DISTINCT artifact_location FROM experiments")
        for (old,) in places.fetchall():
            if (there := local_place(old)) and there != here and there.name == ARTIFACTS:
                _follow(connection, old, there, here, is_own)


def local_place(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return (
        Path(unquote(parts.path)) if parts.scheme == "file" else None if parts.scheme else Path(uri)
    )


def _follow(
    connection: sqlite3.Connection, old: str, there: Path, here: Path, is_own: bool
) -> None:
    moved = 0
    for table, column in PATH_COLUMNS:
        for row, uri in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
            inner = (uri or "").removeprefix(f"{old}/")
            if uri and inner != uri and (here / inner).is_dir():
                change = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                moved += connection.execute(change, (f"{here.as_uri()}/{inner}", row)).rowcount
    if not (moved or is_own):
        return  # an experiment that keeps its files elsewhere on purpose
    change = "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?"
    connection.execute(change, (here.as_uri(), old))
    tags = connection.execute(
        "SELECT run_uuid, a.value, b.value FROM tags a JOIN tags b USING (run_uuid) "
        "WHERE a.key = 'dataset.locations' AND b.key = 'dataset.fingerprint'"
    )
    for run, value, fingerprint in tags.fetchall():
        places = [_dataset_now(each, there.parent, here.parent) for each in json.loads(value)]
        if places != json.loads(value) and _have_fingerprint(places, fingerprint):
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


def _have_fingerprint(places: list[str], fingerprint: str) -> bool:
    """Now or before an append, since another dataset may lie there under the same name."""
    try:
        manifests = [Manifest.read(locate(each)) for each in places]
    except InputError:
        return False
    editions = product(*([each.fingerprint, *each.earlier] for each in manifests))
    return fingerprint in map(joint_fingerprint, editions)
