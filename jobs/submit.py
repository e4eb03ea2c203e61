"""`gaitfuse submit`: runs a command on a cluster, with this installation's code."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from cluster.job_server import JobServer
from data_prep.errors import InputError
from data_prep.storage import S3, locate
from jobs.code_version import commit
from jobs.console import note
from jobs.logs import JobResult, followed
from jobs.pretrained import HubFile, hub_files, share_pretrained
from jobs.remote_command import RemoteCommand, refuse_credentials
from jobs.settings_files import recording
from jobs.shipment import PACKAGES, ROOT, Shipment
from jobs.tracker_address import is_local, public
from jobs.workspace import stamp

FORWARDED = ("GAITFUSE_STORAGE", "GAITFUSE_SHARED", "MLFLOW_EXPERIMENT_NAME")
SETTINGS = {"RAY_JOB_STOP_WAIT_TIME_S": "30"}  # in which a stopped command ends its runs
SHIPPED = (".py", ".yaml", ".html")


def submit(command: Sequence[str], *, address: str | None = None, wait: bool = True) -> JobResult:
    """`command` is what follows `gaitfuse`. With `wait`, its log is shown until it ends."""
    words = [*map(str, command)]
    words = words[1:] if words[:1] == ["gaitfuse"] else words
    parsed = RemoteCommand.parse(words)
    variables = SETTINGS | {name: os.environ[name] for name in FORWARDED if os.environ.get(name)}
    refuse_credentials("GAITFUSE_STORAGE", variables.get("GAITFUSE_STORAGE", ""))
    parsed.local_places()
    tracker, server = _tracker(), JobServer(address)
    with recording() as files:
        needed = hub_files(parsed.name, parsed.options)
    pretrained = _shared(needed, parsed.storage())
    variables |= {"HF_HUB_OFFLINE": "1"} if pretrained else {}  # or each file would wait for it
    job, line = f"{parsed.name}-{stamp()}", shlex.join(words)
    with tempfile.TemporaryDirectory(prefix="gaitfuse-") as folder:
        _pack(Path(folder), Shipment(True, files, tracker, commit(), pretrained))
        server.submit(job, f"exec python -m jobs.submitted {line}", Path(folder), variables, line)
    note(f"Submitted {job} to {server.address}.")
    return followed(server, job) if wait else JobResult.of(server.job(job))


def _tracker() -> str | None:
    if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
        return None
    if is_local(uri):
        raise InputError(
            "MLFLOW_TRACKING_URI names a SQLite or other local file, which the cluster does not "
            "have. Set it to the address of an `mlflow server`, or unset it to use the cluster's."
        )
    if public(uri) != uri:
        note("The credentials in MLFLOW_TRACKING_URI stay here. The cluster uses its own.")
    return public(uri)


def _shared(files: Sequence[HubFile], storage: str | None) -> dict[str, str]:
    if not files:
        return {}
    try:
        if not (storage or "").startswith(S3):
            raise InputError("GAITFUSE_STORAGE is not an s3:// address here.")
        return share_pretrained(files, locate(str(storage)))
    except (InputError, OSError) as error:
        note(f"{error}\nThe cluster will have to fetch any pretrained weights itself.")
        return {}


def _pack(folder: Path, shipment: Shipment) -> None:
    """The code, with enough of an installation for it to know its version and requirements."""
    for package in PACKAGES:
        for path in (path for path in (ROOT / package).rglob("*") if path.suffix in SHIPPED):
            (copy := folder / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    installed = distribution("gaitfuse")
    lines = ["Metadata-Version: 2.1", "Name: gaitfuse", f"Version: {installed.version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in installed.requires or ()]
    (record := folder / f"gaitfuse-{installed.version}.dist-info").mkdir()
    (record / "METADATA").write_text("\n".join(lines))
    shipment.save(folder)
