"""Reading overlay layers: walking one safely, and listing what it changes in those below it.

Both back ends use this, the native one in its launcher too, so it imports only the standard library.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Kind = Literal["added", "modified", "deleted"]

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPAQUE = "user.overlay.opaque"
# What was listed a moment ago has gone, or is now something else.
CHANGED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_LONGEST_PATH = 4096


@contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def look(folder: int | None, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def open_listed(folder: int, name: str, flags: int) -> int | None:
    try:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    except OSError as error:
        if error.errno in CHANGED:
            return None
        raise


def walk(parent: int, top: str) -> Iterator[tuple[str, int, str, os.stat_result]]:
    """Yield (path, folder, name, status) for `top` and all below it, parents first, past no link or mount."""
    stack = [("", os.dup(parent), [top])]
    try:
        while stack:
            prefix, folder, names = stack[-1]
            if not names:
                os.close(stack.pop()[1])
                continue
            name = names.pop()
            if (status := look(folder, name)) is None:
                continue
            path = prefix + name
            if len(path) > _LONGEST_PATH:
                raise OSError(errno.ENAMETOOLONG, "folders are nested too deeply", path[:60] + "...")
            yield path, folder, name, status
            if not stat.S_ISDIR(status.st_mode) or (prefix and status.st_dev != os.fstat(folder).st_dev):
                continue
            if (child := open_listed(folder, name, FOLDER)) is not None:
                stack.append((path + "/", child, []))
                stack[-1][2].extend(sorted(os.listdir(child), reverse=True))
    finally:
        for _, folder, _ in stack:
            os.close(folder)


def _is_opaque(folder: int | str, mark: str) -> bool:
    try:
        return os.getxattr(folder, mark) == b"y"
    except OSError:
        return False


def _below(folders: list[str], name: str, mark: str) -> tuple[bool, list[str]]:
    """Whether `name` shows in these merged folders, top first, and the folders that merge to make it."""
    merged: list[str] = []
    for folder in folders:
        path = f"{folder}/{name}"
        if (status := look(None, path)) is None:
            continue
        if not stat.S_ISDIR(status.st_mode):
            return bool(merged) or not is_whiteout(status), merged
        merged.append(path)
        if _is_opaque(path, mark):
            break
    return bool(merged), merged


def list_changes(upper: str, lowers: list[str], mark: str = OPAQUE) -> Iterator[tuple[str, Kind]]:
    """Yield (path, kind). `lowers` are top first, and `mark` is the attribute of an opaque folder."""
    # For each folder on the way down: the lower folders that it stands for, and whether it hides them.
    trail = [(lowers, False)]
    with closing(os.open(upper, FOLDER)) as top:
        for relative, parent, name, status in walk(top, "."):
            if relative == ".":
                continue
            path = relative[1:]
            del trail[path.count("/") :]
            folders, hiding = trail[-1]
            existed, merged = _below(folders, name, mark)
            if not is_whiteout(status):
                yield path, "modified" if existed else "added"
            elif existed:
                yield path, "deleted"
            if not stat.S_ISDIR(status.st_mode):
                continue
            if merged and (fd := open_listed(parent, name, FOLDER)) is not None:
                with closing(fd):
                    hiding = hiding or _is_opaque(fd, mark)
                    if hiding:
                        yield from ((f"{path}/{lost}", "deleted") for lost in _lost(fd, merged, mark))
            trail.append((merged, hiding))


def _lost(folder: int, merged: list[str], mark: str) -> list[str]:
    names = {name for each in merged for name in os.listdir(each)} - set(os.listdir(folder))
    return sorted(name for name in names if _below(merged, name, mark)[0])
