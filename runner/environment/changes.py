"""Reading what differs in a container from its image, content included."""

import hashlib
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO

from runner.common import limits
from runner.environment.fetch import below_top, members
from runner.records.changes import FileChange
from runner.sandbox.protocol import Change, Sandbox

# The runner fills or collects these itself.
NOT_WORK = ("/solution/", "/logs/agent/", "/logs/artifacts/")
IN_MEMORY_BYTES = limits.MIB


class ChangeSet:
    """A container's changes at one moment. Content is kept up to the artifact limits, until `close`."""

    def __init__(self) -> None:
        self.by_path: dict[str, FileChange] = {}
        # Whether every change was read, with its content.
        self.complete = True
        self._contents = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._offsets: dict[str, int] = {}
        self._room = limits.ARTIFACT_BYTES.value

    def close(self) -> None:
        self._contents.close()

    def read(self, sandbox: Sandbox) -> None:
        listed = {one.path: one for one in sandbox.changes() if not f"{one.path}/".startswith(NOT_WORK)}
        most = limits.ARTIFACT_FILES.value
        for path, change in sorted(listed.items()):
            if path in self.by_path:
                continue
            if change.kind == "deleted":
                self.by_path[path] = FileChange(path, "deleted")
            elif len(self.by_path) >= most:
                self.by_path[path], self.complete = FileChange(path, change.kind, "file"), False
            else:
                with suppress(FileNotFoundError), sandbox.get(path) as stream:
                    self._read_tree(change, stream, listed)

    def _read_tree(self, top: Change, stream: IO[bytes], listed: dict[str, Change]) -> None:
        """Read one path and, if it is new, all that is under it. A file with no room ends that."""
        for name, info, archive in members(stream):
            path = posixpath.join(top.path, name).rstrip("/")
            if path not in listed or path in self.by_path:
                continue
            if info.islnk():
                first = self.by_path.get(f"{top.path}/{below_top(info.linkname)}")
                if first is None:
                    continue
                self.by_path[path] = replace(first, path=path, kind=listed[path].kind)
                continue
            self.by_path[path] = change = _described(listed[path], info)
            if change.size > self._room:
                self.complete = False
                return
            if info.isreg() and (content := archive.extractfile(info)):
                self.by_path[path] = replace(change, sha256=self._keep(content))
                self._room -= change.size
            if top.kind != "added" or top.path == "/logs":
                return

    def _keep(self, content: IO[bytes]) -> str:
        start, digest = self._contents.seek(0, 2), hashlib.sha256()
        while chunk := content.read(limits.MIB):
            digest.update(chunk)
            self._contents.write(chunk)
        self._offsets.setdefault(digest.hexdigest(), start)
        return digest.hexdigest()

    def chunks(self, change: FileChange) -> Iterator[bytes]:
        """The content of a file that has a `sha256`."""
        for start in range(0, change.size, limits.MIB):
            self._contents.seek(self._offsets[change.sha256] + start)
            yield self._contents.read(min(limits.MIB, change.size - start))

    def since(self, before: "ChangeSet") -> list[FileChange]:
        """What happened between an earlier moment in the same container and this one."""
        found = []
        for path, change in self.by_path.items():
            old = before.by_path.get(path)
            if old is None or change.kind == "deleted" != old.kind:
                found.append(change)
            elif old.kind == "deleted" != change.kind:
                found.append(replace(change, kind="added"))
            elif replace(change, kind=old.kind) != old:
                found.append(replace(change, kind="modified"))
        for path, old in before.by_path.items():
            parent = self.by_path.get(posixpath.dirname(path))
            in_a_folder = posixpath.dirname(path) == "/" or (parent and parent.type == "folder")
            if path not in self.by_path and old.kind == "added" and in_a_folder:
                found.append(FileChange(path, "deleted"))
        return sorted(found, key=lambda change: change.path)


def _described(change: Change, info: tarfile.TarInfo) -> FileChange:
    found = FileChange(change.path, change.kind, "special", info.mode & 0o7777, (info.uid, info.gid))
    if info.isreg():
        return replace(found, type="file", size=info.size, modified=int(info.mtime))
    if info.issym():
        return replace(found, type="link", link=info.linkname)
    return replace(found, type="folder") if info.isdir() else found
