"""The system calls that Python 3.11 does not wrap, or not in every build."""

from __future__ import annotations

import ctypes
import os
import select
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NEWNS, NEWCGROUP, NEWUTS, NEWIPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEWUSER, NEWPID, NEWNET, FS = 0x10000000, 0x20000000, 0x40000000, 0x200
NOSUID, NODEV, NOEXEC, BIND, MOVE, RECURSIVE, PRIVATE = 2, 4, 8, 0x1000, 0x2000, 0x4000, 0x40000
SET_DEATH_SIGNAL, SET_DUMPABLE, SET_NAME, SET_SECCOMP, DROP_BOUNDING, SET_SUBREAPER = 1, 4, 15, 22, 24, 36

MACHINE = os.uname().machine
MACHINES = ("x86_64", "aarch64")
_CLONE, _SET_GROUPS = (56, 116) if MACHINE == "x86_64" else (220, 159)
_MOUNT, _UNMOUNT, _PIVOT_ROOT, _SETNS = (165, 166, 155, 308) if MACHINE == "x86_64" else (40, 39, 41, 268)
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442
# The filter lets these through if their sixth argument, which none of them uses, is the secret KEY.
KEYED_CALLS = (_MOUNT, _UNMOUNT, _PIVOT_ROOT, _SETNS, _OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR)
KEY = int.from_bytes(os.urandom(8))
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_AT_CWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_NO_MAGIC_LINKS, _IN_ROOT = 0x2, 0x10
_SIGCHLD, _SET_MASK = 17, 2

_libc = ctypes.CDLL(None, use_errno=True)
# Looked up now, so that each forked process need not. Off Linux they are missing, and never called.
_FUNCTIONS: dict[str, Any] = {
    name: getattr(_libc, name, None)
    for name in ("syscall", "unshare", "prctl", "syncfs", "signalfd", "sigprocmask")
}


def _call(function: str, subject: str, *arguments: int | str | bytes | None) -> int:
    converted = [
        ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) if isinstance(each, str) else each
        for each in arguments
    ]
    result: int = _FUNCTIONS[function](*converted)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
    return result


def _keyed_call(subject: str, number: int, *arguments: int | str | bytes | None) -> int:
    return _call("syscall", subject, number, *arguments, *[None] * (5 - len(arguments)), KEY)


def clone(namespaces: int) -> int:
    """Fork into new namespaces. Neither side may have threads; the child may use `os.fork` to get some."""
    return _call("syscall", "making namespaces", _CLONE, namespaces | _SIGCHLD, 0, 0, 0, 0)


def unshare(namespaces: int) -> None:
    _call("unshare", "making namespaces", namespaces)


def setns(fd: int, kind: int) -> None:
    _keyed_call("joining a namespace", _SETNS, fd, kind)


def set_thread_groups(groups: list[int]) -> None:
    """`os.setgroups` would interrupt every other thread, to set theirs too."""
    _call("syscall", "setting groups", _SET_GROUPS, len(groups), struct.pack(f"{len(groups)}I", *groups))


def pidfd_open(pid: int) -> int:
    """A descriptor for a process, readable once it ends. conda's Python lacks `os.pidfd_open`."""
    return _call("syscall", f"process {pid}", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _call("syscall", "sending a signal", _PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def prctl(option: int, first: int | bytes, second: int | bytes = 0) -> None:
    _call("prctl", f"prctl {option}", option, first, second, 0, 0)


def mount(kind: str, target: str, flags: int = 0, options: str = "") -> None:
    _keyed_call(f"mounting {kind}", _MOUNT, kind, target, kind, flags, options)


def bind(source: str, target: str, flags: int = 0) -> None:
    _keyed_call(f"binding {source}", _MOUNT, source, target, None, BIND | flags)


def move(source: str, target: str) -> None:
    _keyed_call(f"moving {source}", _MOUNT, source, target, None, MOVE)


def make_mounts_private() -> None:
    _keyed_call("making mounts private", _MOUNT, None, "/", None, RECURSIVE | PRIVATE)


def make_read_only(target: str) -> None:
    attributes = struct.pack("QQQQ", 1, 0, 0, 0)
    _keyed_call(target, _MOUNT_SETATTR, _AT_CWD, target, _AT_RECURSIVE, attributes, len(attributes))


def unmount(target: str) -> None:
    _keyed_call(f"unmounting {target}", _UNMOUNT, target, 2)


def detached_bind(fd: int) -> int:
    """A bind mount of the open file, for `attach` to place, in this mount namespace or another."""
    return _keyed_call("open_tree", _OPEN_TREE, fd, "", 1 | os.O_CLOEXEC | _AT_EMPTY_PATH)


def attach(mount_fd: int, folder: int, name: str) -> None:
    """Place a detached mount over `name`. If that is a link, it is covered, not followed."""
    _keyed_call(name, _MOVE_MOUNT, mount_fd, "", folder, name, 0x4)


def pivot_here() -> None:
    """Make the working directory the root, and drop every mount outside it."""
    _keyed_call("pivot_root", _PIVOT_ROOT, ".", ".")
    unmount(".")
    os.chdir("/")


def open_inside(root: int, path: str, flags: int) -> int:
    """Open `path` as if `root` were `/`. Links such as /proc/self/exe, which lead outside, give ELOOP."""
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _IN_ROOT | _NO_MAGIC_LINKS)
    for _ in range(1000):
        try:
            return _call("syscall", path, _OPENAT2, root, path or ".", how, len(how))
        except BlockingIOError:  # A rename somewhere on the machine raced with a `..`.
            continue
    raise TimeoutError(f"{path} kept moving")


def sync_filesystem(fd: int) -> None:
    _call("syncfs", "writing to disk", fd)


def child_signals() -> int:
    """A descriptor that is readable while a blocked SIGCHLD is pending."""
    return _call("signalfd", "signalfd", -1, struct.pack("Q120x", 1 << (_SIGCHLD - 1)), os.O_CLOEXEC)


def unblock_signals() -> None:
    """`signal.pthread_sigmask` makes an enum of each that was blocked, which is slow after a fork."""
    _call("sigprocmask", "unblocking signals", _SET_MASK, bytes(128), None)


def readable(fds: list[int], seconds: float | None = None) -> list[int]:
    """Wait until one of `fds` has data or has ended. Unlike `select`, this takes descriptors of any size."""
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    milliseconds = None if seconds is None else min(max(seconds, 0) * 1000, 2**31 - 1)
    return [fd for fd, _ in poller.poll(milliseconds)]


def has_no_writer(pipe: int) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLHUP)
    return bool(poller.poll(0))


def read_file(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        parts = []
        while part := os.read(fd, 16384):
            parts.append(part)
        return b"".join(parts)
    finally:
        os.close(fd)


def write_file(path: str, content: bytes) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        os.write(fd, content)
    finally:
        os.close(fd)


def retitle(title: bytes) -> None:
    """Replace the command line, which a sandbox can read and which names folders of the host."""
    fields = read_file("/proc/self/stat").rpartition(b")")[2].split()
    start, end = int(fields[45]), int(fields[46])
    ctypes.memset(start, 0, end - start)
    ctypes.memmove(start, title, min(len(title), end - start - 1))
    prctl(SET_NAME, title)
