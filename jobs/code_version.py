"""Which code is running."""

import hashlib
import shutil
import subprocess
from functools import cache
from importlib.metadata import version

from jobs.shipment import PACKAGES, ROOT, shipment


@cache
def code_version() -> dict[str, str]:
    """As a run's tags: the release, a hash of the source, and the commit of a checkout."""
    tags = {"gaitfuse.version": version("gaitfuse"), "gaitfuse.source_sha256": source_sha256()}
    return tags | ({"mlflow.source.git.commit": head} if (head := commit()) else {})


def source_sha256() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def commit() -> str | None:
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        return shipment().commit
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    return head.stdout.strip() if head.returncode == 0 else None
