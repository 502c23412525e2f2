"""A tree of files as a stream of items, and back.

An item is an `Entry`, or a piece of the file that the last entry began: bytes, or the length of a hole.
The runner turns these into and out of tar, which keeps `tarfile` out of every sandbox's init.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...overlay import FOLDER, OPAQUE, closing, is_whiteout, look, open_listed, walk
from . import linux
from .trees import make_folders, remove
from .wire import CHUNK

# Path, mode with its type, uid, gid, mtime in nanoseconds, size (for a device, its number), link target
# and extended attributes. A regular file with a target is a hard link; character device 0 is a whiteout.
Entry = tuple[str, int, int, int, int, int, str, dict[str, bytes]]
Item = Entry | bytes | int
# A mode with no type: the folder at this path hides those of the layers below.
OPAQUE_MARK = 0
# Another: whatever is at this path is removed.
REMOVAL_MARK = 1
ID_COUNT = 65536
_NOBODY = 65534


def pack(parent: int, top: str, *, attributes: bool) -> Iterator[Item]:
    first_names: dict[tuple[int, int], str] = {}
    for path, folder, name, status in walk(parent, top):
        identity = (status.st_dev, status.st_ino)
        if stat.S_ISLNK(status.st_mode):
            with suppress(FileNotFoundError):
                yield _entry(path, status, 0, os.readlink(name, dir_fd=folder))
        elif not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            yield _entry(path, status, status.st_rdev)
        elif identity in first_names:
            yield _entry(path, status, 0, first_names[identity])
        elif (fd := open_listed(folder, name, os.O_RDONLY)) is not None:
            with closing(fd):
                status = os.fstat(fd)
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                yield _entry(path, status, size, "", _attributes(fd) if attributes else None)
                yield from _content(fd, size)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                first_names[status.st_dev, status.st_ino] = path


def _entry(
    path: str, status: os.stat_result, size: int, link: str = "", attributes: dict[str, bytes] | None = None
) -> Entry:
    return (
        path,
        status.st_mode,
        status.st_uid,
        status.st_gid,
        status.st_mtime_ns,
        size,
        link,
        attributes or {},
    )


def _attributes(fd: int) -> dict[str, bytes]:
    found = {}
    for name in os.listxattr(fd):
        if name == OPAQUE or not name.startswith("user.overlay."):
            with suppress(OSError):
                found[name] = os.getxattr(fd, name)
    return found


def _content(fd: int, size: int) -> Iterator[bytes | int]:
    """Exactly `size` bytes' worth, even if the file shrinks meanwhile."""
    offset = 0
    while offset < size:
        if size > CHUNK and (hole := _next_data(fd, offset, size) - offset):
            yield hole
            offset += hole
        elif data := os.pread(fd, min(CHUNK, size - offset), offset):
            yield data
            offset += len(data)
        else:
            yield size - offset
            return


def _next_data(fd: int, offset: int, size: int) -> int:
    try:
        return min(os.lseek(fd, offset, os.SEEK_DATA), size)
    except OSError as error:
        return size if error.errno == errno.ENXIO else offset


class Unpacker:
    """Writes items under `root`, and can write nowhere else. Only a `layer` takes whiteouts."""

    def __init__(self, root: int, *, layer: bool, single_id: bool) -> None:
        self._root, self._layer, self._single_id = root, layer, single_id

    def unpack(self, items: Iterable[Item]) -> None:
        stream = iter(items)
        folder_times = []
        for entry in stream:
            assert isinstance(entry, tuple)
            path, mode, _, _, mtime, *_ = entry
            try:
                self._place(entry, stream)
            except OSError as error:
                raise OSError(error.errno, error.strerror, os.path.normpath("/" + path)) from None
            if stat.S_ISDIR(mode):
                folder_times.append((path, mtime))
        for path, mtime in folder_times:
            with suppress(OSError), closing(linux.open_inside(self._root, path, FOLDER)) as fd:
                os.utime(fd, ns=(mtime, mtime))

    def _place(self, entry: Entry, stream: Iterator[Item]) -> None:
        path, mode, _, _, _, size, link, _ = entry
        if mode == OPAQUE_MARK:
            with closing(make_folders(self._root, path)) as folder:
                os.setxattr(folder, OPAQUE, b"y")
            return
        above, name = os.path.split(path)
        if name in ("", ".", ".."):
            if not stat.S_ISDIR(mode):
                raise OSError(errno.EISDIR, "only a folder can go here")
            return
        with closing(make_folders(self._root, above)) as parent:
            if mode == REMOVAL_MARK:
                remove(parent, name)
            elif stat.S_ISDIR(mode):
                self._folder(parent, name, entry)
            elif stat.S_ISREG(mode) and link:
                self._hard_link(parent, name, link)
            elif stat.S_ISREG(mode):
                self._file(parent, name, entry, stream)
            elif not (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)):
                self._special(parent, name, entry)
            elif self._layer and stat.S_ISCHR(mode) and size == 0:
                self._whiteout(parent, name)

    def _folder(self, parent: int, name: str, entry: Entry) -> None:
        old = look(parent, name)
        if old is None or not stat.S_ISDIR(old.st_mode):
            remove(parent, name)
            os.mkdir(name, 0o700, dir_fd=parent)
        with closing(os.open(name, FOLDER, dir_fd=parent)) as fd:
            if self._layer and old is not None and is_whiteout(old):
                os.setxattr(fd, OPAQUE, b"y")
            self._describe(fd, entry)

    def _file(self, parent: int, name: str, entry: Entry, stream: Iterator[Item]) -> None:
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            remove(parent, name)
            flags |= os.O_CREAT | os.O_EXCL
        except OSError as error:
            # A mounted file, such as /etc/hosts, can only be written over.
            if error.errno != errno.EBUSY:
                raise
            flags |= os.O_TRUNC
        with closing(os.open(name, flags, 0o600, dir_fd=parent)) as fd:
            offset, size = 0, entry[5]
            while offset < size:
                piece = next(stream)
                if isinstance(piece, int):
                    offset += piece
                    os.ftruncate(fd, offset)
                while isinstance(piece, bytes) and piece:
                    written = os.pwrite(fd, piece, offset)
                    offset, piece = offset + written, piece[written:]
            self._describe(fd, entry)

    def _hard_link(self, parent: int, name: str, target: str) -> None:
        above, target_name = os.path.split(target)
        with closing(linux.open_inside(self._root, above, os.O_PATH)) as source:
            old = look(parent, name)
            if old is None or not os.path.samestat(old, os.lstat(target_name, dir_fd=source)):
                remove(parent, name)
                os.link(target_name, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)

    def _special(self, parent: int, name: str, entry: Entry) -> None:
        _, mode, _, _, mtime, _, link, _ = entry
        remove(parent, name)
        if stat.S_ISLNK(mode):
            os.symlink(link, name, dir_fd=parent)
        else:
            os.mknod(name, mode, dir_fd=parent)
        os.chown(name, *self._owner(entry), dir_fd=parent, follow_symlinks=False)
        os.utime(name, ns=(mtime, mtime), dir_fd=parent, follow_symlinks=False)

    def _whiteout(self, parent: int, name: str) -> None:
        """A whiteout hides only what lower layers have, never a file of its own layer."""
        old = look(parent, name)
        if old is None:
            os.mknod(name, stat.S_IFCHR, 0, dir_fd=parent)
        elif stat.S_ISDIR(old.st_mode):
            with closing(os.open(name, FOLDER, dir_fd=parent)) as fd:
                os.setxattr(fd, OPAQUE, b"y")

    def _owner(self, entry: Entry) -> tuple[int, int]:
        if self._single_id:
            return 0, 0
        uid, gid = (each if 0 <= each < ID_COUNT else _NOBODY for each in entry[2:4])
        return uid, gid

    def _describe(self, fd: int, entry: Entry) -> None:
        _, mode, _, _, mtime, _, _, attributes = entry
        # The owner goes first, since changing it clears set-id bits and file capabilities.
        os.fchown(fd, *self._owner(entry))
        os.fchmod(fd, stat.S_IMODE(mode))
        for name, value in attributes.items():
            try:
                os.setxattr(fd, name, value)
            except OSError:
                if name == OPAQUE:
                    raise
        os.utime(fd, ns=(mtime, mtime))
