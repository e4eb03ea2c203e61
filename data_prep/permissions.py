"""Who may read what is stored: its owner, and the group of a folder that is shared on purpose."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def make_folder(folder: Path) -> None:
    """With any parents that it lacks. Folders that exist stay as they are."""
    for each in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        each.mkdir(stat.S_IRWXU, exist_ok=True)
        _set_mode(each, _group_access(each.parent))


def restrict(path: Path) -> None:
    """Gives a file, or a folder and all in it, the permissions of what is new in that place."""
    group = _group_access(path.parent)
    for each in (path, *path.rglob("*")):
        _set_mode(each, group)


def file_mode(folder: Path) -> int:
    return _file_mode(_group_access(folder))


def _file_mode(group: int) -> int:
    return stat.S_IRUSR | stat.S_IWUSR | group & ~stat.S_IXGRP


def _set_mode(path: Path, group: int) -> None:
    # Some network file systems have no modes, and a teammate's file is theirs to change.
    with suppress(OSError):
        if path.is_dir():
            path.chmod(stat.S_IRWXU | group | path.stat().st_mode & stat.S_ISGID)
        else:
            path.chmod(_file_mode(group))


def _group_access(folder: Path) -> int:
    """The setgid bit and a default ACL are the two ways in which a folder is handed to a team."""
    mode = folder.stat().st_mode
    return mode & stat.S_IRWXG if mode & stat.S_ISGID or _has_default_acl(folder) else 0


def _has_default_acl(folder: Path) -> bool:
    with suppress(AttributeError, OSError):  # only Linux has them, and not on every file system
        return "system.posix_acl_default" in os.listxattr(folder)
    return False
