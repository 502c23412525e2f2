"""Reading what differs in a container from its image, content included."""

import hashlib
import io
import posixpath
import stat
import tarfile
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from runner.common import limits
from runner.environment.fetch import below_top
from runner.records.changes import FileChange
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Change, Sandbox

# The runner fills or collects these itself.
ARTIFACTS = "/logs/artifacts/"
NOT_WORK = ("/solution/", "/logs/agent/", ARTIFACTS)
RUNNERS_FOLDERS = ("/logs", "/logs/verifier", "/tests")
# From this many unread files on, a new folder is fetched whole.
FETCH_FOLDER_FROM = 8
_TAR_TYPES = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK}


class ChangeSet:
    """A container's changes at one moment. Content is kept, up to the artifact limits, until `close`."""

    def __init__(self) -> None:
        self.by_path: dict[str, FileChange] = {}
        # What the image has at a modified or deleted path, where the back end said.
        self.originals: dict[str, bytes] = {}
        # Whether every file's content was read.
        self.complete = True
        self._contents = tempfile.SpooledTemporaryFile(limits.MIB)  # noqa: SIM115
        # Forks of an episode read the same one.
        self._reading = threading.Lock()
        self._offsets: dict[str, int] = {}
        self._bytes_left, self._files_left = limits.ARTIFACT_BYTES.value, limits.ARTIFACT_FILES.value

    def close(self) -> None:
        self._contents.close()

    def read(self, sandbox: Sandbox) -> None:
        unread: dict[str, Change] = {}
        for change in sandbox.changes():
            path, found = change.path, change.details
            # A link among the artifacts is not collected, yet the tests may follow it.
            is_link = found and found.link and path.startswith(ARTIFACTS)
            if (f"{path}/".startswith(NOT_WORK) and not is_link) or path in RUNNERS_FOLDERS:
                continue
            if change.original is not None:
                self.originals[path] = change.original
            # Until it is read, a path that the back end says no more about is taken for a file.
            self.by_path[path] = FileChange(path, change.kind, None if change.kind == "deleted" else "file")
            if found:
                self.by_path[path] = _described(change, *found[:6])
                if found.content is not None:
                    self._keep(path, io.BytesIO(found.content))
            if self.by_path[path].type == "file" and not (found and found.content is not None):
                unread[path] = change
        for top in self._tops(unread):
            self._fetch(sandbox, top, unread, whole=True)
        for path in list(unread):
            if self._has_room(self.by_path[path]):
                self._fetch(sandbox, path, unread, whole=False)

    def _tops(self, paths: Iterable[str]) -> list[str]:
        """The new folders that hold many of these paths."""
        counts: dict[str, int] = defaultdict(int)
        for top in paths:
            while (parent := self.by_path.get(posixpath.dirname(top))) and parent.kind == "added":
                top = parent.path
            counts[top] += 1
        return [top for top, number in counts.items() if number >= FETCH_FOLDER_FROM]

    def _fetch(self, sandbox: Sandbox, top: str, unread: dict[str, Change], *, whole: bool) -> None:
        """Read one path, or all that is under it as far as the first file that there is no room for."""
        with suppress(FileNotFoundError), sandbox.get(top) as files:
            for info, content in files:
                path = posixpath.join(top, below_top(info.name)).rstrip("/")
                if path in unread and not info.islnk():
                    mode = info.mode | (stat.S_IFREG if info.isreg() else _TAR_TYPES.get(info.type, 0))
                    self.by_path[path] = _described(
                        unread.pop(path), mode, info.uid, info.gid, info.size, int(info.mtime), info.linkname
                    )
                    if info.isreg():
                        self._keep(path, content)
                if not whole or info.size > max(self._bytes_left, limits.MIB) or self._files_left <= 0:
                    return

    def _has_room(self, change: FileChange) -> bool:
        fits = change.size <= self._bytes_left and self._files_left > 0
        self.complete &= fits
        return fits

    def _keep(self, path: str, content: IO[bytes]) -> None:
        if not self._has_room(change := self.by_path[path]):
            return
        self._bytes_left, self._files_left = self._bytes_left - change.size, self._files_left - 1
        start, digest = self._contents.seek(0, io.SEEK_END), hashlib.sha256()
        while chunk := content.read(limits.MIB):
            digest.update(chunk)
            self._contents.write(chunk)
        self._offsets.setdefault(digest.hexdigest(), start)
        self.by_path[path] = replace(change, size=self._contents.tell() - start, sha256=digest.hexdigest())

    def chunks(self, change: FileChange) -> Iterator[bytes]:
        """The content of a file that has a `sha256`."""
        for start in range(0, change.size, limits.MIB):
            with self._reading:
                self._contents.seek(self._offsets[change.sha256] + start)
                chunk = self._contents.read(min(limits.MIB, change.size - start))
            yield chunk

    def content(self, path: str, most: int = 16 * limits.MIB) -> bytes | None:
        """What a changed file holds, if that was read and is not too long."""
        change = self.by_path.get(path)
        return b"".join(self.chunks(change)) if change and change.sha256 and change.size <= most else None

    def member(self, change: FileChange, scratch: Path) -> Member | None:
        """The path as it is here, to be put in another container. Its content goes to `scratch`."""
        blob = scratch / change.sha256 if change.sha256 else None
        if blob:
            with blob.open("wb") as file:
                file.writelines(self.chunks(change))
        return as_member(change, blob)

    def since(self, before: "ChangeSet") -> list[FileChange]:
        """What happened between an earlier moment in the same container and this one."""
        found = []
        for path, change in self.by_path.items():
            old = before.by_path.get(path)
            if old is None or change.kind == "deleted" != old.kind:
                found.append(change)
            elif old.kind == "deleted" != change.kind:
                found.append(replace(change, kind="added"))
            elif _differs(old, change):
                found.append(replace(change, kind="modified"))
        for path, old in before.by_path.items():
            parent = self.by_path.get(posixpath.dirname(path))
            in_a_folder = posixpath.dirname(path) in ("/", "/etc") or (parent and parent.type == "folder")
            if path not in self.by_path and old.kind == "added" and in_a_folder:
                found.append(FileChange(path, "deleted"))
        return sorted(found, key=lambda change: change.path)


def as_member(change: FileChange, content: Path | None) -> Member | None:
    """None for what cannot be put in a container: a deletion, a special file, or a file with no content."""
    if change.type not in ("link", "folder") and not (change.type == "file" and content):
        return None
    return Member(
        change.path, content, change.mode, change.link or None, change.owner, change.modified or None
    )


def _differs(old: FileChange, new: FileChange) -> bool:
    """Content that either side had no room for is taken to be the same if its size and time are."""
    both_read = old.sha256 and new.sha256
    return replace(new, kind=old.kind, sha256=new.sha256 if both_read else old.sha256) != old


def _described(
    change: Change, mode: int, uid: int, gid: int, size: int, modified: int, link: str
) -> FileChange:
    path, kind, bits, owner = change.path, change.kind, stat.S_IMODE(mode), (uid, gid)
    if stat.S_ISREG(mode):
        return FileChange(path, kind, "file", bits, owner, size=size, modified=modified)
    if stat.S_ISLNK(mode):
        return FileChange(path, kind, "link", bits, owner, link)
    return FileChange(path, kind, "folder" if stat.S_ISDIR(mode) else "special", bits, owner)
