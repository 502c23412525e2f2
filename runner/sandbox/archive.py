"""Files on their way into a sandbox."""

import io
import os
import posixpath
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

IN_MEMORY_BYTES = 4 << 20


@dataclass(frozen=True)
class Member:
    """A file (its bytes, or where they are on the host) or, with no content, a folder."""

    path: str
    content: bytes | Path | None = None
    mode: int = 0o755
    # Makes it a symbolic link to this path.
    link: str | None = None
    owner: tuple[int, int] = (0, 0)
    # The default is now.
    modified: int | None = None
    # For a folder: whatever was at its path is removed first.
    emptied: bool = False


def parents(path: str) -> Iterator[str]:
    """The folders above a path, nearest first, without the root."""
    while (path := posixpath.dirname(path)).strip("/"):
        yield path


def emptied(path: str, mode: int = 0o755) -> Member:
    """An empty folder in place of whatever was there."""
    return Member(path, mode=mode, emptied=True)


def host_file(source: Path, path: str) -> Member:
    """A file of the host, readable by every user whatever its umask was."""
    return Member(path, source, 0o755 if source.stat().st_mode & stat.S_IXUSR else 0o644)


def bundle_files(files: Mapping[str, Path], path: str) -> Iterator[Member]:
    """What `bundle.contents.list_files` found, under `path`. As below, only empty folders are named."""
    parents = {name.rpartition("/")[0] for name in files}
    for name, source in files.items():
        if name not in parents:
            inside = f"{path.rstrip('/')}/{name}"
            yield Member(inside) if source.is_dir() else host_file(source, inside)


def script(source: Path, path: str) -> Member:
    """A script of the host, made executable: many published bundles have lost that bit."""
    return Member(path, source)


def script_argv(source: Path, path: str) -> list[str]:
    """Run a script by its `#!` line if it has one, else with bash."""
    with source.open("rb") as file:
        return [path] if file.read(2) == b"#!" else ["bash", path]


def host_tree(source: Path, path: str) -> Iterator[Member]:
    """What is in a folder of the host, with links as links.

    A folder is named only if it is empty, so that one that is already there keeps its owner and mode.
    """
    for entry in sorted(os.scandir(source), key=lambda entry: entry.name):
        inside = f"{path.rstrip('/')}/{entry.name}"
        if entry.is_symlink():
            yield Member(inside, link=os.readlink(entry))
        elif entry.is_dir():
            children = list(host_tree(Path(entry), inside))
            yield from children or [Member(inside)]
        elif entry.is_file():
            yield host_file(Path(entry), inside)


@contextmanager
def packed(members: Iterable[Member]) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as stream:
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for member in members:
                if member.emptied:  # A file replaces whatever is there, and the folder replaces the file.
                    _add(archive, Member(member.path, b""))
                _add(archive, member)
        stream.seek(0)
        yield stream


def _add(archive: tarfile.TarFile, member: Member) -> None:
    info = tarfile.TarInfo(member.path.strip("/"))
    info.mode, info.mtime = member.mode, int(time.time()) if member.modified is None else member.modified
    info.uid, info.gid = member.owner
    if member.link is not None:
        info.type, info.linkname = tarfile.SYMTYPE, member.link
        archive.addfile(info)
    elif member.content is None:
        info.type = tarfile.DIRTYPE
        archive.addfile(info)
    elif isinstance(member.content, bytes):
        info.size = len(member.content)
        archive.addfile(info, io.BytesIO(member.content))
    else:
        with member.content.open("rb") as file:
            info.size = os.fstat(file.fileno()).st_size
            archive.addfile(info, file)
