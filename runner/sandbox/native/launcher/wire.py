"""How the runner talks to the launcher's processes.

Each process has a control socket. A request is a new stream socket passed over it, so requests
never wait for one another, and closing the socket cancels one.
"""

from __future__ import annotations

import _thread
import array
import errno
import marshal
import os
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

CHUNK = 256 * 1024
# An init's last word on its control socket: no other process of its sandbox is left.
ALL_ENDED = b"!"
_HEADER = struct.Struct("I?")
_FD_SPACE = socket.CMSG_SPACE(4 * 253)
_FDS_LOST = int(socket.MSG_CTRUNC)  # Arithmetic on an enum is slow.


class LauncherError(Exception):
    """The other side could not do what was asked."""

    def __init__(self, number: int, text: str) -> None:
        super().__init__(text)
        self.errno = number


def _send(link: socket.socket, data: bytes, fds: Sequence[int]) -> int:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
    return link.sendmsg([data], rights, socket.MSG_NOSIGNAL)


def _receive(link: socket.socket, size: int, fds: list[int]) -> bytes:
    data, extras, flags, _ = link.recvmsg(size, _FD_SPACE, socket.MSG_CMSG_CLOEXEC)
    for _, _, packed in extras:
        fds.extend(array.array("i", packed))
    if flags & _FDS_LOST:
        raise OSError(errno.EMFILE, "Too many open files; raise `ulimit -n`")
    return data


class Channel:
    """One request and its answers. Raises EOFError once the other side has gone."""

    def __init__(self, link: socket.socket) -> None:
        link.setblocking(True)
        self.link = link
        self._fds: list[int] = []

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        return self.link.fileno()

    def close(self) -> None:
        self.link.close()
        for fd in self.take_fds():
            os.close(fd)

    def take_fds(self) -> list[int]:
        """The descriptors received so far, which the caller now owns."""
        fds, self._fds = self._fds, []
        return fds

    def send(self, message: Any, fds: Sequence[int] = (), *, failed: bool = False) -> None:
        body = marshal.dumps(message)
        frame = _HEADER.pack(len(body), failed) + body
        try:
            sent = _send(self.link, frame, fds)
            if sent < len(frame):
                self.link.sendall(memoryview(frame)[sent:], socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise EOFError from None

    def fail(self, error: Exception) -> None:
        if isinstance(error, OSError) and error.strerror:
            message = (
                error.errno,
                f"{error.filename}: {error.strerror}" if error.filename else error.strerror,
            )
        else:
            message = (0, repr(error))
        with suppress(EOFError, OSError):
            self.send(message, failed=True)

    def receive(self) -> Any:
        size, failed = _HEADER.unpack(self._read(_HEADER.size))
        message = marshal.loads(self._read(size))
        if failed:
            raise LauncherError(*message)
        return message

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            try:
                part = _receive(self.link, size, self._fds)
            except ConnectionError:
                part = b""
            if not part:
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def send_stream(self, items: Iterable[Any]) -> None:
        """Send items in batches. An empty batch marks the end, so a broken stream never looks whole."""
        batch, weight = [], 0
        for item in items:
            batch.append(item)
            weight += len(item) if isinstance(item, bytes) else 256
            if weight >= CHUNK:
                self.send(batch)
                batch, weight = [], 0
        if batch:
            self.send(batch)
        self.send([])

    def receive_stream(self) -> Iterator[Any]:
        while batch := self.receive():
            yield from batch


def control_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def control_socket(fd: int) -> socket.socket:
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, fd)
    control.setblocking(True)
    return control


def ask(control: socket.socket, name: str, *arguments: Any, fds: Sequence[int] = ()) -> Channel:
    ours, theirs = socket.socketpair()
    channel = Channel(ours)
    try:
        with theirs:
            _send(control, b"?", [theirs.fileno()])
        channel.send((name, arguments), fds)
    except BaseException as error:
        channel.close()
        if isinstance(error, ConnectionError):
            raise EOFError from None
        raise
    return channel


def accept(control: socket.socket) -> Channel | None:
    """The next request, or None once the runner has let go."""
    fds: list[int] = []
    if not _receive(control, 1, fds):
        return None
    return Channel(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds[0]))


def answer(channel: Channel, handlers: Mapping[str, Callable[..., None]]) -> None:
    with channel:
        try:
            name, arguments = channel.receive()
            handlers[name](channel, *arguments)
        except EOFError:
            pass
        except Exception as error:
            channel.fail(error)


def answer_on_thread(channel: Channel, handlers: Mapping[str, Callable[..., None]]) -> None:
    try:
        _thread.start_new_thread(answer, (channel, handlers))
    except RuntimeError as error:
        with channel:
            channel.fail(error)
