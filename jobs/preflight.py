"""Checks that a cluster can do a job, before any of it is paid for."""

import os
import platform
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
from packaging.requirements import Requirement

from cluster.errors import ClusterError
from cluster.nodes import Node, on_every_node
from cluster.session import ray_session
from cluster.workers import cluster_nodes
from data_prep.cache import ShardCache
from data_prep.errors import InputError, first_line
from data_prep.schema import MANIFEST
from data_prep.storage import Location, explaining_s3, locate, remove_file, text_of, write_whole
from jobs.code_version import source_sha256
from jobs.console import note
from jobs.tracker_address import is_local, is_server, public, tracking_uri

# Their objects or results pass between nodes.
MUST_AGREE = ("numpy", "opencv-python-headless", "pyarrow", "pydantic", "ray", "timm", "torch")
LOCAL_DISKS = ("apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")
TRACKER_TIMEOUT_S = 10


@dataclass(frozen=True)
class Needs:
    reads: Sequence[Location] = ()
    writes: Sequence[Location] = ()
    tracker: bool = False


@dataclass(frozen=True)
class Check:
    subject: str
    problem: str = ""  # with its remedy
    is_fatal: bool = True

    @classmethod
    def of(cls, subject: str, test: Callable[[], object], is_fatal: bool = True) -> Check:
        try:
            test()
        except (ClusterError, InputError, OSError) as error:
            return cls(subject, str(error), is_fatal)
        return cls(subject)


@contextmanager
def checked_session(needs: Needs) -> Iterator[None]:
    """A `ray_session`. On a single node, the command has itself opened all that it needs."""
    with ray_session():
        if has_several_nodes():
            _enforce(sharing_checks(needs))
            _enforce(node_checks(needs))
        yield


def has_several_nodes() -> bool:
    return sum(group.count for group in cluster_nodes()) > 1


def sharing_checks(needs: Needs) -> list[Check]:
    """For a cluster that has, or may get, several nodes."""
    places = dict.fromkeys((*needs.reads, *needs.writes))
    checks = [Check.of(f"{each} is shared", partial(refuse_local_disk, each)) for each in places]
    return checks + [Check.of("The tracker is shared", _refuse_local_tracker)] * needs.tracker


def node_checks(needs: Needs) -> list[Check]:
    name, tracker = f".check-{secrets.token_hex(4)}", tracking_uri() if needs.tracker else None
    with ExitStack() as stack:

        def mark(place: Location) -> None:
            write_whole(place / name, name)
            stack.callback(remove_file, place / name)

        marked = {
            each: Check.of(f"{each} is writable", partial(mark, each)) for each in needs.writes
        }
        needs = replace(needs, writes=[each for each in marked if not marked[each].problem])
        ask = partial(_on_this_node, needs, name, tracker and public(tracker), _versions())
        answers = [check for pair in on_every_node(ask).items() for check in _named(*pair)]
        return [check for check in marked.values() if check.problem] + answers


def refuse_local_disk(place: Location) -> None:
    if not isinstance(place, Path) or os.environ.get("GAITFUSE_SHARED") == "1":
        return
    mounts = [m for m in psutil.disk_partitions(all=True) if place.is_relative_to(m.mountpoint)]
    if max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in LOCAL_DISKS:
        raise ClusterError(
            f"{place} is a local path, and the cluster has several nodes. Use an s3:// address or "
            "a network file system. If every node does have this very path, set GAITFUSE_SHARED=1."
        )


def _refuse_local_tracker() -> None:
    if is_local(tracking_uri()):
        raise ClusterError(
            "The tracker is a SQLite or other local file, and the cluster has several nodes. Start "
            "`mlflow server`, and set MLFLOW_TRACKING_URI to its http(s):// address."
        )


def _enforce(checks: Sequence[Check]) -> None:
    failed = [check for check in checks if check.problem]
    if fatal := [check for check in failed if check.is_fatal]:
        raise ClusterError("\n".join([*dict.fromkeys(check.problem for check in fatal)][:5]))
    for check in failed:
        note(check.problem)


def _named(node: Node, answer: list[Check] | Exception) -> list[Check]:
    if isinstance(answer, Exception):
        answer = [Check("runs gaitfuse", f"{first_line(answer)} Is gaitfuse installed there?")]
    return [
        Check(f"{node} {c.subject}", c.problem and f"On the node {node}: {c.problem}", c.is_fatal)
        for c in answer
    ]


def _on_this_node(
    needs: Needs, marker: str, tracker: str | None, versions: dict[str, str]
) -> list[Check]:
    checks = [Check.of("has the same versions", partial(_compare, versions))]
    checks += [Check.of(f"reads {each}", partial(_read, each)) for each in needs.reads]
    checks += [Check.of(f"writes {each}", partial(_write, each, marker)) for each in needs.writes]
    if tracker and is_server(tracker):
        checks.append(Check.of(f"reaches {tracker}", partial(_call, tracker), is_fatal=False))
    return checks


def _versions() -> dict[str, str]:
    """Without a build's suffix, since a head node may well have the PyTorch for CPUs."""
    found = {"Python": platform.python_version(), "the gaitfuse source": source_sha256()[:12]}
    return found | {name: _version(name).partition("+")[0] for name in MUST_AGREE}


def _version(package: str) -> str:
    with suppress(PackageNotFoundError):
        return version(package)
    return "none"


def _compare(expected: dict[str, str]) -> None:
    found = _versions()
    wrong = [f"{k} is {found[k]}, not {v}" for k, v in expected.items() if found[k] != v]
    for needed in map(Requirement, requires("gaitfuse") or ()):
        if not needed.marker and not needed.specifier.contains(_version(needed.name), True):
            wrong.append(f"{needed.name} is {_version(needed.name)}, not {needed.specifier}")
    if wrong:
        raise ClusterError(f"{'; '.join(wrong)}. Run one image or environment on all nodes.")


def _read(place: Location) -> None:
    with explaining_s3(place):
        if not locate(place).exists():
            raise ClusterError(f"there is no {place}. Mount it there, or use an s3:// address.")
        text_of(place / MANIFEST)
    ShardCache.of_this_node()


def _write(place: Location, marker: str) -> None:
    if text_of(locate(place) / marker) != marker:
        raise ClusterError(f"{place} is another folder. Mount it there, or use an s3:// address.")
    with explaining_s3(place):
        write_whole(own := place / f"{marker}-{secrets.token_hex(4)}", marker)
        remove_file(own)


def _call(tracker: str) -> None:
    try:
        with suppress(HTTPError):  # it answered, if only to ask for credentials
            urlopen(f"{tracker.rstrip('/')}/health", timeout=TRACKER_TIMEOUT_S).close()
    except OSError as error:
        raise ClusterError(
            f"{tracker} does not answer ({first_line(error)}). Workers do without it, but a "
            "command cannot run there."
        ) from error
