"""Reading overlay layers: walking one safely, and listing what it changes in those below it.

Both back ends use this, the native one in its launcher too, so it imports only the standard library.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Details = tuple[int, int, int, int, int, str, bytes | None]
    Row = tuple[str, Literal["added", "modified", "deleted"], Details | None, bytes | None]
    # Path, parent, name and status; of a folder, also the names in it and whether it hides lower layers.
    LayerEntry = tuple[str, int, str, os.stat_result, list[str], bool]

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPAQUE = "user.overlay.opaque"
# What was listed a moment ago has gone, or is now something else.
CHANGED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_LONGEST_PATH = 4096
# The most content that is listed with one change, and with all.
_SMALL_BYTES, _MOST_BYTES = 64 << 10, 16 << 20


class closing:
    """`contextlib.closing` for a descriptor. A trial uses hundreds, and a generator would be slower."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def look(folder: int | None, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def open_listed(folder: int | None, name: str, flags: int) -> int | None:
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


def walk_layers(layers: list[str], mark: str = OPAQUE) -> Iterator[LayerEntry]:
    """Yield what these layers, top first, hold when taken as one. Parents come first; no link is followed."""
    stack: list[tuple[str, list[int], list[str]]] = [("", [], [])]
    try:
        for layer in layers:
            stack[0][1].append(os.open(layer, FOLDER))
        stack[0][2].extend(_names(stack[0][1]))
        while stack:
            prefix, folders, names = stack[-1]
            if not names:
                for folder in stack.pop()[1]:
                    os.close(folder)
                continue
            name = names.pop()
            path = f"{prefix}/{name}"
            if len(path) >= _LONGEST_PATH:
                raise OSError(errno.ENAMETOOLONG, "folders are nested too deeply", path[:60] + "...")
            found = [(folder, status) for folder in folders if (status := look(folder, name))]
            if not found:
                continue
            opaque, inside = False, list[str]()
            if stat.S_ISDIR(found[0][1].st_mode):
                stack.append((path, [], inside))
                opaque = _open_merged([folder for folder, _ in found], name, mark, stack[-1][1])
                inside.extend(_names(stack[-1][1]))
            yield path, found[0][0], name, found[0][1], inside, opaque
    finally:
        for _, folders, _ in stack:
            for folder in folders:
                os.close(folder)


def _open_merged(parents: list[int], name: str, mark: str, opened: list[int]) -> bool:
    """Add to `opened` the folders that merge to make `name`. Returns whether they hide all lower ones."""
    for parent in parents:
        if (folder := open_listed(parent, name, FOLDER)) is None:
            return True
        opened.append(folder)
        if _is_opaque(folder, mark):
            return True
    return False


def _names(folders: list[int]) -> list[str]:
    return sorted({name for folder in folders for name in os.listdir(folder)}, reverse=True)


def list_changes(uppers: list[str], lowers: list[str], mark: str = OPAQUE) -> Iterator[Row]:
    """Yield the fields of each `Change` that `uppers` make to `lowers`.

    Both are top first, and `mark` marks an opaque folder.
    """
    room = _MOST_BYTES
    # For each folder on the way down: the lower folders that it stands for, and whether it hides them.
    trail = [(lowers, False)]
    for path, parent, name, status, names, opaque in walk_layers(uppers, mark):
        del trail[path.count("/") :]
        folders, hiding = trail[-1]
        existed, merged = _below(folders, name, mark)
        original = _original(folders, name) if existed and not merged and room > 0 else None
        if not is_whiteout(status):
            details = _details(parent, name, status, with_content=room > 0)
            room -= len(original or b"") + len(details[-1] or b"")
            yield path, "modified" if existed else "added", details, original
        elif existed:
            room -= len(original or b"")
            yield path, "deleted", None, original
        if stat.S_ISDIR(status.st_mode):
            if hiding := hiding or opaque:
                yield from ((f"{path}/{lost}", "deleted", None, None) for lost in _lost(names, merged, mark))
            trail.append((merged, hiding))


def _details(parent: int, name: str, status: os.stat_result, *, with_content: bool) -> Details:
    link = ""
    if stat.S_ISLNK(status.st_mode):
        with suppress(OSError):
            link = os.readlink(name, dir_fd=parent)
    content = _small_content(parent, name, status) if with_content else None
    return status.st_mode, status.st_uid, status.st_gid, status.st_size, int(status.st_mtime), link, content


def _original(folders: list[str], name: str) -> bytes | None:
    """The content of a small file that shows in these merged folders."""
    for path in (f"{folder}/{name}" for folder in folders):
        if status := look(None, path):
            return _small_content(None, path, status)
    return None


def _small_content(folder: int | None, name: str, status: os.stat_result) -> bytes | None:
    if not stat.S_ISREG(status.st_mode) or status.st_size > _SMALL_BYTES:
        return None
    if (fd := open_listed(folder, name, os.O_RDONLY)) is None:
        return None
    with closing(fd):
        return os.read(fd, _SMALL_BYTES) if stat.S_ISREG(os.fstat(fd).st_mode) else None


def _lost(kept: list[str], merged: list[str], mark: str) -> list[str]:
    names = {name for each in merged for name in os.listdir(each)} - set(kept)
    return sorted(name for name in names if _below(merged, name, mark)[0])
