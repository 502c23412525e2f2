"""How the runner talks to the launcher's processes.

Each process has a control socket. A channel is a stream socket that was passed over it, and carries one
request at a time. So requests never wait for one another, and closing its channel cancels one.
"""

from __future__ import annotations

import _socket  # Without the wrappers and enums of `socket`, a request costs half as much.
import _thread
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
# An init has left its sandbox, and may be asked for another.
READY = b"+"
_HEADER = struct.Struct("I?")
# Shorter frames are padded to this, so that one read takes most of them whole and never a part of the next.
_SHORTEST_FRAME = 128
_FD_SPACE = socket.CMSG_SPACE(4 * 253)


class LauncherError(Exception):
    """The other side could not do what was asked."""

    def __init__(self, number: int, text: str) -> None:
        super().__init__(text)
        self.errno = number


def _frame(message: Any, failed: bool = False) -> bytes:
    body = marshal.dumps(message)
    return (_HEADER.pack(len(body), failed) + body).ljust(_SHORTEST_FRAME)


def send_bytes(link: _socket.socket, data: bytes, fds: Sequence[int], flags: int = 0) -> int:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))] if fds else []
    return link.sendmsg([data], rights, flags | _socket.MSG_NOSIGNAL)


def receive_bytes(link: _socket.socket, size: int, fds: list[int]) -> bytes:
    data, extras, flags, _ = link.recvmsg(size, _FD_SPACE, socket.MSG_CMSG_CLOEXEC)
    for _, _, packed in extras:
        fds.extend(memoryview(packed).cast("i"))
    if flags & _socket.MSG_CTRUNC:
        raise OSError(errno.EMFILE, "Too many open files; raise `ulimit -n`")
    return data


class Channel:
    """Carries a request and its answers. Raises EOFError once the other side has gone."""

    def __init__(self, link: _socket.socket) -> None:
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
        self._write(_frame(message, failed), fds)

    def _write(self, data: bytes, fds: Sequence[int] = ()) -> None:
        try:
            sent = send_bytes(self.link, data, fds)
            if sent < len(data):
                self.link.sendall(memoryview(data)[sent:], socket.MSG_NOSIGNAL)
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
        start = self._read(_SHORTEST_FRAME)
        size, failed = _HEADER.unpack_from(start)
        body = start[_HEADER.size :]
        message = marshal.loads(body + self._read(size - len(body)) if size > len(body) else body)
        if failed:
            raise LauncherError(*message)
        return message

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            try:
                part = receive_bytes(self.link, size, self._fds)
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
        self._write((_frame(batch) if batch else b"") + _frame([]))

    def receive_stream(self) -> Iterator[Any]:
        while batch := self.receive():
            yield from batch


class _RunnersChannel(Channel):
    def close(self) -> None:
        # A process that the runner's program has forked holds a copy, so closing alone would not hang up.
        with suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)
        super().close()


def control_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def control_socket(fd: int) -> socket.socket:
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, fd)
    control.setblocking(True)
    return control


def connect(control: socket.socket) -> Channel:
    """A new channel to the process at the other end of `control`."""
    ours, theirs = _socket.socketpair()
    try:
        send_bytes(control, b"?", [theirs.fileno()])
    except BaseException as error:
        ours.close()
        if isinstance(error, ConnectionError):
            raise EOFError from None
        raise
    finally:
        theirs.close()
    return _RunnersChannel(ours)


def accept(control: socket.socket) -> Channel | None:
    """The next channel, or None once the runner has let go."""
    fds: list[int] = []
    if not receive_bytes(control, 1, fds):
        return None
    return Channel(_socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds[0]))


def answer(channel: Channel, handlers: Mapping[str, Callable[..., None]]) -> None:
    """Answer a channel's requests, until one fails or either side closes it."""
    with channel:
        try:
            while channel.fileno() >= 0:
                name, arguments = channel.receive()
                handlers[name](channel, *arguments)
        except EOFError:
            pass
        except Exception as error:
            channel.fail(error)


def answer_on_a_thread(channel: Channel, handlers: Mapping[str, Callable[..., None]]) -> None:
    try:
        _thread.start_new_thread(answer, (channel, handlers))
    except RuntimeError as error:
        with channel:
            channel.fail(error)
