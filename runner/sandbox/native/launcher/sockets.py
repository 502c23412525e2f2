"""Lets a sandbox reach the Unix sockets of the one that it is beside."""

import os
import stat
from contextlib import suppress

from ...overlay import FOLDER, closing, look
from . import linux

_MOST = 200
_MOUNTED_AT = "/dev/.sockets"


def bound_paths(pids: list[int]) -> list[str]:
    """Where this sandbox's sockets may be. A relative name is tried in each process's folder."""
    rows = [line.split(None, 7) for line in linux.read_file("/proc/net/unix").splitlines()[1:]]
    names = {os.fsdecode(row[7]) for row in rows if len(row) == 8 and not row[7].startswith(b"@")}
    folders = {"/"}
    for pid in pids:
        with suppress(OSError):
            folders.add(os.readlink(f"/proc/{pid}/cwd"))
    return sorted({os.path.join(folder, name) for name in names for folder in folders})


def borrow(namespace: int, paths: list[str]) -> dict[str, int]:
    """A detached mount of each socket among `paths` in the other mount namespace."""
    mounts: dict[str, int] = {}
    with closing(os.open("/proc/self/ns/mnt", os.O_RDONLY)) as own:
        linux.setns(namespace, linux.NEWNS)
        with closing(os.open("/", FOLDER)) as root:
            for path in paths:
                with suppress(OSError), closing(linux.open_inside(root, path, os.O_PATH)) as fd:
                    if stat.S_ISSOCK(os.fstat(fd).st_mode) and len(mounts) < _MOST:
                        mounts[path] = linux.detached_bind(fd)
        linux.setns(own, linux.NEWNS)
    os.chdir("/store")
    return mounts


def link(root: int, mounts: dict[str, int]) -> None:
    """Turn each dead socket that a snapshot left into a link to the live one.

    Nothing else is touched and a link can be deleted, so binding a socket plants nothing here.
    """
    os.mkdir(_MOUNTED_AT, 0o755)
    for number, (path, mount) in enumerate(mounts.items()):
        above, name = os.path.split(path)
        live = f"{_MOUNTED_AT}/{number}"
        with closing(mount), suppress(OSError), closing(linux.open_inside(root, above, os.O_PATH)) as parent:
            if (status := look(parent, name)) and stat.S_ISSOCK(status.st_mode):
                os.mknod(live)
                linux.attach(mount, root, live)
                os.unlink(name, dir_fd=parent)
                os.symlink(live, name, dir_fd=parent)
