"""Sending a folder between machines as a tar, in chunks, so that neither side holds it in memory."""

import hashlib
import os
import stat
import tarfile
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.common.errors import MachineError
from runner.sandbox.image.context import ContextFile

# Ray sends up to 100 KiB straight to the receiver. More would go through its object store.
CHUNK_BYTES = 80 << 10

# Each relative name, and the path behind it.
Files = Iterable[tuple[str, Path]]


def everything_in(folder: Path) -> Files:
    for parent, folders, files in os.walk(folder):
        for name in [*folders, *files]:
            path = Path(parent, name)
            yield str(path.relative_to(folder)), path


@dataclass(frozen=True)
class SpooledTar:
    """A tar's place in a `Spool`. The digest covers names, modes and content, but no times or owners."""

    digest: str
    start: int
    end: int


class Spool:
    """Tars to be sent, in one nameless file, which no kill can leave behind."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115

    def pack(self, files: Files) -> SpooledTar:
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            # As a stream, the tar is padded the same wherever in the file it starts.
            with tarfile.open(fileobj=self._file, mode="w|") as archive:
                for name, path in files:
                    _add(archive, ContextFile(name, path, path.lstat()))
            end = self._file.tell()
            self._file.flush()
            self._file.seek(start)
            return SpooledTar(hashlib.file_digest(self._file, "sha256").hexdigest(), start, end)

    def read(self, tar: SpooledTar) -> Iterator[bytes]:
        for at in range(tar.start, tar.end, CHUNK_BYTES):
            yield os.pread(self._file.fileno(), min(CHUNK_BYTES, tar.end - at), at)

    def close(self) -> None:
        self._file.close()


def _add(archive: tarfile.TarFile, file: ContextFile) -> None:
    info = file.tar_info()
    info.mtime = 0
    if stat.S_ISREG(file.status.st_mode):
        with file.path.open("rb") as content:
            archive.addfile(info, content)
    elif not info.isreg():  # Pipes, sockets and devices stay behind.
        archive.addfile(info)


class IncomingTar:
    """Collects a tar's chunks, then extracts it into `folder`, which must hold no links."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, chunk: bytes) -> None:
        self._file.write(chunk)

    def extract(self, *, links: bool, reserved: Collection[str] = ()) -> None:
        """Raises MachineError for a path that is outside the folder, below a link, reserved or taken."""
        self._file.seek(0)
        try:
            with self._file, tarfile.open(fileobj=self._file, mode="r:") as archive:
                archive.extraction_filter = _filter
                for member in archive:
                    if links or not member.issym():
                        archive.extract(self._checked(member, reserved), self.folder)
        except tarfile.TarError as error:
            raise MachineError(f"The files sent for {self.folder} cannot be unpacked: {error}.") from None

    def _checked(self, member: tarfile.TarInfo, reserved: Collection[str]) -> tarfile.TarInfo:
        parts, path = member.name.split("/"), self.folder / member.name
        if (
            {"", ".", ".."} & set(parts)
            or "\0" in member.name
            or parts[0] in reserved
            or not (member.isreg() or member.isdir() or member.issym())
            or any((self.folder / above).is_symlink() for above in PurePosixPath(member.name).parents[:-1])
            or path.is_symlink()
            or (path.exists() and not (member.isdir() and path.is_dir()))
        ):
            raise MachineError(f"{member.name!r} was sent for {self.folder}, and has no place there.")
        member.mode = member.mode & 0o777 | (0o700 if member.isdir() else 0o600)
        member.uid, member.gid, member.uname, member.gname = os.geteuid(), os.getegid(), "", ""
        member.mtime = int(time.time())
        return member

    def close(self) -> None:
        self._file.close()


def _filter(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """The standard `tar` filter, but keeping the mode, which counts towards an image's cache key.

    The `data` filter would refuse a task's links to absolute paths, which are meant for its sandbox.
    """
    return tarfile.tar_filter(member, folder).replace(mode=member.mode, deep=False)
