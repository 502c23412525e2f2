"""Copying files out of a sandbox. Nothing in it is trusted: only plain files and folders reach the host."""

import errno
import os
import shutil
import stat
import tarfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import IO, Literal

from runner.common import limits
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Container, Files, SandboxWrecked

DEEPEST = 128
LATEST = 2**32 - 1
# Files that are left out still have to be read past, so they are bounded too, but more loosely.
SKIPPED_WEIGHT = 1 / 16
# What odd names can cause, as opposed to a fault of the host.
NAME_ERRORS = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EILSEQ, errno.EINVAL)


class CopyLimit:
    """What one step may copy out."""

    def __init__(self) -> None:
        self._bytes, self._files = float(limits.ARTIFACT_BYTES.value), float(limits.ARTIFACT_FILES.value)

    def take(self, path: str, size: int, weight: float = 1) -> None:
        self._bytes -= size * weight
        self._files -= weight
        if self._bytes < 0 or self._files < 0:
            passed = limits.ARTIFACT_BYTES if self._bytes < 0 else limits.ARTIFACT_FILES
            raise SandboxWrecked(passed.refusal(f"With {path}, what the step left to collect"))


class NotCopied(StrEnum):
    """What a path is, where that keeps it off the host."""

    LINK = "a link"
    PIPE = "a pipe"
    DEVICE = "a device"
    HARD_LINK = "a hard link to a file that is not collected"
    BAD_NAME = "a name that the host cannot store"


@dataclass
class Fetched:
    kind: Literal["file", "directory", "missing", "refused"] = "missing"
    # What was not copied, by its path below the one asked for ("" for that one), and what it is.
    dropped: dict[str, NotCopied] = field(default_factory=dict)
    # By the same paths: where each link leads, and the user id that owns each file, link or folder.
    links: dict[str, str] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)


def small_file(container: Container, path: str) -> bytes | None:
    """The first MiB of a regular file, or None if there is no such file."""
    with suppress(FileNotFoundError), container.get(path) as files:
        info, content = next(files)
        return content.read(limits.MIB) if info.isreg() else None
    return None


def below_top(name: str) -> str:
    """The path of a file that `Container.get` gave, from the first that it gave."""
    return name.strip("/").partition("/")[2]


def fetch(container: Container, path: str, place: Callable[[str], Path | None], limit: CopyLimit) -> Fetched:
    """Copy `path` out. `place` says where each path below it goes on the host, or None to leave it out.

    A file that is already on the host is never replaced.
    """
    fetched = Fetched()
    try:
        with container.get(path) as files:
            sizes: dict[str, int] = {}
            for member, content in files:
                if not (name := below_top(member.name)):
                    plain = member.isreg() or member.isdir()
                    fetched.kind = "refused" if not plain else "directory" if member.isdir() else "file"
                sizes[name] = sizes.get(below_top(member.linkname), 0) if member.islnk() else member.size
                target = place(name) if _is_safe(name) else None
                limit.take(path, sizes[name], 1 if target else SKIPPED_WEIGHT)
                if target:
                    fetched.owners[name] = member.uid
                    fetched.links.update({name: member.linkname} if member.issym() else {})
                if target and (why := _save(member, content, target, place)):
                    fetched.dropped[name] = why
    except FileNotFoundError:
        if fetched.kind != "missing":
            raise
    return fetched


def read_tree(files: Files, path: str, folder: Path, *, exact: bool = False) -> list[Member]:
    """What the task's author put under `path`, with modes, owners and links. Contents go to `folder`.

    `exact` makes it an exact copy: `path` itself, every folder and the files' times are kept too.
    """
    found: dict[str, Member] = {}
    limit = CopyLimit()
    for info, content in files:
        name = below_top(info.name)
        limit.take(path, info.size)
        member = Member(name, mode=info.mode & 0o7777, owner=(info.uid, info.gid))
        if info.islnk():
            found[name] = replace(found[below_top(info.linkname)], path=name)
        elif info.issym():
            found[name] = replace(member, link=info.linkname)
        elif info.isdir():
            found[name] = member
        elif info.isreg():
            blob = folder / str(len(found))
            with blob.open("wb") as file:
                shutil.copyfileobj(content, file)
            found[name] = replace(member, content=blob, modified=int(info.mtime) if exact else None)
    # A folder made only on the way to a file must not reset the image's own, such as /tmp.
    parents = {name.rpartition("/")[0] for name in found}
    return [
        member
        for name, member in sorted(found.items())
        if exact or (name and not (name in parents and member == Member(name)))
    ]


def _is_safe(name: str) -> bool:
    parts = name.split("/")
    return not name or (len(parts) <= DEEPEST and not {"", ".", ".."} & set(parts))


def _save(
    member: tarfile.TarInfo, content: IO[bytes], target: Path, place: Callable[[str], Path | None]
) -> NotCopied | None:
    """Returns what the member is, if that keeps it from being saved."""
    if member.issym():
        return NotCopied.LINK
    if not (member.isdir() or member.isreg() or member.islnk()):
        return NotCopied.PIPE if member.isfifo() else NotCopied.DEVICE
    try:
        (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
        if member.isdir() or target.exists():
            return None
        if member.islnk():
            # A second name for a file that came earlier in the stream.
            first = below_top(member.linkname)
            original = place(first) if _is_safe(first) else None
            if original is None or not original.is_file():
                return NotCopied.HARD_LINK
            shutil.copy2(original, target)
        else:
            with target.open("xb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                # Never set-uid, never open to others' writing, and always ours to read.
                os.fchmod(file.fileno(), member.mode & 0o775 | stat.S_IRUSR)
                modified = min(max(0, member.mtime), LATEST)
                os.utime(file.fileno(), (modified, modified))
    except OSError as error:
        if error.errno not in NAME_ERRORS:
            raise
        return NotCopied.BAD_NAME
    return None
