"""Serves, from the runner, ports that listen inside a sandbox."""

import functools
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from runner.sandbox.protocol import ConnectionHandler

# Each connection takes a thread and a descriptor of the runner's. Further ones wait their turn.
_MOST_CONNECTIONS = 256


class _PortWatch:
    """One thread that waits on every port, so that an idle sandbox needs none."""

    def __init__(self) -> None:
        self._poll = select.epoll()
        self._callbacks: dict[int, Callable[[], None]] = {}
        threading.Thread(target=self._run, name="sandbox ports", daemon=True).start()

    def add(self, fd: int, callback: Callable[[], None]) -> None:
        """Call `callback` once when a connection waits, and once more after each `again`."""
        self._callbacks[fd] = callback
        self._poll.register(fd, select.EPOLLIN | select.EPOLLONESHOT)

    def again(self, fd: int) -> None:
        self._poll.modify(fd, select.EPOLLIN | select.EPOLLONESHOT)

    def remove(self, fd: int) -> None:
        self._poll.unregister(fd)
        del self._callbacks[fd]

    def _run(self) -> None:
        while True:
            for fd, _ in self._poll.poll():
                if callback := self._callbacks.get(fd):
                    callback()


@functools.cache
def _watch_of(pid: int) -> _PortWatch:
    """By process, since a forked one lacks its parent's thread."""
    return _PortWatch()


class Port:
    def __init__(self, listener: socket.socket, handler: ConnectionHandler) -> None:
        listener.setblocking(False)
        self._listener, self._handler = listener, handler
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._closed = False
        self._watch = _watch_of(os.getpid())
        self._watch.add(listener.fileno(), self._accept)

    def _accept(self) -> None:
        with self._lock:
            if self._closed or len(self._connections) >= _MOST_CONNECTIONS:
                return
            try:
                connection, _ = self._listener.accept()
            except OSError as error:
                # Descriptors may have run out.
                time.sleep(0 if isinstance(error, BlockingIOError) else 0.05)
            else:
                self._start_serving(connection)
            self._watch.again(self._listener.fileno())

    def _start_serving(self, connection: socket.socket) -> None:
        try:
            threading.Thread(target=self._serve, args=[connection], name="sandbox port", daemon=True).start()
        except RuntimeError:  # Threads have run out, which must not end the one that all ports share.
            connection.close()
        else:
            self._connections.add(connection)

    def _serve(self, connection: socket.socket) -> None:
        try:
            with suppress(OSError):
                self._handler(connection)
        finally:
            with self._lock:
                self._connections.remove(connection)
                connection.close()
                if not self._closed:
                    self._watch.again(self._listener.fileno())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._watch.remove(self._listener.fileno())
            for each in (self._listener, *self._connections):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            self._listener.close()
