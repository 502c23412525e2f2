"""A connection that the engine has turned into a process's input and output."""

import select
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from requests import Response

Result = TypeVar("Result")
STDOUT = 1
CHUNK = 1 << 16
_HEADER = struct.Struct(">BxxxI")


class Stream:
    """One thread may read while another writes. A broken connection reads as the end."""

    def __init__(self, connection: socket.socket, early: bytes, response: "Response") -> None:
        self._socket = connection
        connection.setblocking(False)
        self._lock = threading.Lock()
        self._buffer = bytearray(early)
        # The socket is closed along with the response, so that must live as long as we do.
        self._response = response

    def read(self, deadline: float | None = None) -> tuple[int, bytes] | None:
        """The next piece of output and its channel, or None at the end. Raises TimeoutError."""
        while True:
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError
            if len(self._buffer) >= _HEADER.size:
                channel, size = _HEADER.unpack_from(self._buffer)
                if len(self._buffer) >= (end := _HEADER.size + size):
                    data = bytes(self._buffer[_HEADER.size : end])
                    del self._buffer[:end]
                    return channel, data
            if not (data := self._receive(deadline)):
                return None
            self._buffer += data

    def read_terminal(self) -> bytes:
        """The output of a process on a terminal, which has no channels. Empty at the end."""
        early, self._buffer = bytes(self._buffer), bytearray()
        return early or self._receive(None)

    def write(self, data: bytes) -> bool:
        """Send all of `data`. False if the other side has gone."""
        rest = memoryview(data)
        while rest:
            sent = self._when_ready(partial(self._socket.send, rest[:CHUNK]), select.POLLOUT, None)
            if sent is None:
                return False
            rest = rest[sent:]
        return True

    def end_input(self) -> None:
        shut_down(self._socket, socket.SHUT_WR)

    def abort(self) -> None:
        """Wake every thread that is reading or writing."""
        shut_down(self._socket)

    def close(self) -> None:
        self.abort()
        with self._lock:
            self._response.close()

    def _receive(self, deadline: float | None) -> bytes:
        return self._when_ready(lambda: self._socket.recv(CHUNK), select.POLLIN, deadline) or b""

    def _when_ready(
        self, operation: Callable[[], Result], event: int, deadline: float | None
    ) -> Result | None:
        """Retry `operation` until it would not block, as TLS needs. None if the connection broke."""
        while True:
            poller = select.poll()
            with self._lock:
                try:
                    return operation()
                except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    poller.register(self._socket, event)
                except (OSError, ValueError):
                    return None
            if not poller.poll(None if deadline is None else max(0, deadline - time.monotonic()) * 1000):
                raise TimeoutError


def shut_down(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    # A TLS socket's own method would also stop decrypting what is still to come.
    with suppress(OSError):
        socket.socket.shutdown(connection, how)
