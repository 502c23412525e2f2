"""Members and tar streams, to and from the items that the launcher's processes read and write."""

import io
import os
import posixpath
import stat
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from runner.sandbox.archive import Member
from runner.sandbox.native.launcher.transfer import OPAQUE_MARK, REMOVAL_MARK, Entry, Item
from runner.sandbox.native.launcher.wire import CHUNK
from runner.sandbox.overlay import OPAQUE
from runner.sandbox.protocol import Files

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFBLK: tarfile.BLKTYPE,
}
_MODES = {kind: mode for mode, kind in _TYPES.items()}
_WHITEOUT, _OPAQUE_FILE, _ATTRIBUTE = ".wh.", ".wh..wh..opq", "SCHILY.xattr."
_SECOND = 1_000_000_000


def member_items(members: Iterable[Member]) -> Iterator[Item]:
    now = int(time.time())
    for member in members:
        path, mode, content = _tidy(member.path), stat.S_IMODE(member.mode), member.content
        about = (*member.owner, (now if member.modified is None else member.modified) * _SECOND)
        if member.emptied:
            yield path, REMOVAL_MARK, *about, 0, "", {}
        if member.link is not None:
            yield path, stat.S_IFLNK | mode, *about, 0, member.link, {}
        elif content is None:
            yield path, stat.S_IFDIR | mode, *about, 0, "", {}
        else:
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                left = file.seek(0, os.SEEK_END)
                yield path, stat.S_IFREG | mode, *about, left, "", {}
                file.seek(0)
                while left:
                    if not (data := file.read(min(CHUNK, left))):
                        raise OSError(f"{content!s} shrank while it was being copied")
                    left -= len(data)
                    yield data


def tar_items(archive: IO[bytes], *, layer: bool) -> Iterator[Item]:
    try:
        with tarfile.open(fileobj=archive, mode="r|", bufsize=65536, encoding="utf-8") as tar:
            while (member := tar.next()) is not None:
                tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                yield from _tar_member_items(tar, member, layer)
        # Whoever checks a layer's digest does so at the end of the stream.
        while layer and archive.read(CHUNK):
            pass
    except EOFError as error:  # A decompressor's, which must not pass for the channel's.
        raise tarfile.ReadError(str(error)) from None


def _tar_member_items(tar: tarfile.TarFile, member: tarfile.TarInfo, layer: bool) -> Iterator[Item]:
    path = _tidy(member.name)
    folder, name = posixpath.split(path)
    if layer and name.startswith(_WHITEOUT):
        if name == _OPAQUE_FILE:
            yield folder, OPAQUE_MARK, 0, 0, 0, 0, "", {}
        elif not name.startswith(_WHITEOUT * 2):
            yield posixpath.join(folder, name.removeprefix(_WHITEOUT)), stat.S_IFCHR, 0, 0, 0, 0, "", {}
        return
    if member.ischr() or member.isblk():  # No sandbox may make a device.
        return
    mode = _MODES.get(member.type, stat.S_IFREG) | stat.S_IMODE(member.mode)
    link = _tidy(member.linkname) or "." if member.islnk() else member.linkname if member.issym() else ""
    size = member.size if stat.S_ISREG(mode) and not link else 0
    attributes = {
        key.removeprefix(_ATTRIBUTE): value.encode("utf-8", "surrogateescape")
        for key, value in member.pax_headers.items()
        if key.startswith(_ATTRIBUTE) and ".overlay." not in key
    }
    yield path, mode, member.uid, member.gid, int(member.mtime * _SECOND), size, link, attributes
    if size and (content := tar.extractfile(member)):
        while data := content.read(CHUNK):
            yield data


def _tidy(name: str) -> str:
    if "\0" in name:
        raise tarfile.ReadError(f"{name!r} is not a file name")
    return posixpath.normpath("/" + name).lstrip("/")


def item_files(items: Iterator[Item]) -> Files:
    for entry in items:
        assert isinstance(entry, tuple)
        header = _header(entry)
        blocks = _content(items, header.size)
        yield header, io.BufferedReader(_BlockReader(blocks))
        for _ in blocks:  # What the caller did not read.
            pass


def layer_blocks(items: Iterator[Item]) -> Iterator[bytes]:
    """The bytes of a layer's tar, in which whiteouts and opaque folders take their OCI form."""
    for entry in items:
        assert isinstance(entry, tuple)
        for header in _layer_headers(entry):
            yield header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
            yield from _content(items, header.size)
            yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _content(items: Iterator[Item], size: int) -> Iterator[bytes]:
    """The next `size` bytes among the items, with holes filled in."""
    while size:
        piece = next(items)
        if isinstance(piece, int):
            size -= piece
            yield from (bytes(min(CHUNK, piece - done)) for done in range(0, piece, CHUNK))
        else:
            assert isinstance(piece, bytes)
            size -= len(piece)
            yield piece


def _layer_headers(entry: Entry) -> list[tarfile.TarInfo]:
    path, mode, *_, attributes = entry
    if stat.S_ISSOCK(mode):
        return []
    if stat.S_ISCHR(mode):
        folder, name = posixpath.split(path)
        return [tarfile.TarInfo(posixpath.join(folder, _WHITEOUT + name))]
    return [_header(entry), *([tarfile.TarInfo(f"{path}/{_OPAQUE_FILE}")] if OPAQUE in attributes else [])]


def _header(entry: Entry) -> tarfile.TarInfo:
    path, mode, uid, gid, mtime, size, link, attributes = entry
    header = tarfile.TarInfo(path)
    # Tar has no type for a socket. A pipe is the nearest thing that nobody will open.
    header.type = _TYPES.get(stat.S_IFMT(mode), tarfile.FIFOTYPE)
    header.mode, header.uid, header.gid, header.mtime = stat.S_IMODE(mode), uid, gid, mtime // _SECOND
    header.linkname = link
    if header.isreg():
        header.type, header.size = (tarfile.LNKTYPE, 0) if link else (tarfile.REGTYPE, size)
    elif header.ischr() or header.isblk():
        header.devmajor, header.devminor = os.major(size), os.minor(size)
    header.pax_headers = {
        _ATTRIBUTE + name: value.decode("utf-8", "surrogateescape")
        for name, value in attributes.items()
        if name != OPAQUE
    }
    return header


class _BlockReader(io.RawIOBase):
    """Blocks of bytes as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with suppress(StopIteration):
            while not self._rest:
                self._rest = memoryview(next(self._blocks))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
