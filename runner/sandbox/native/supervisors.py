"""The processes that sandboxes are forked from. Making one costs milliseconds, so they are used again."""

import socket
import threading

from runner.sandbox.native.launcher.linux import readable
from runner.sandbox.native.launcher.wire import control_socket
from runner.sandbox.native.store import SandboxStore


class SupervisorPool:
    def __init__(self, store: SandboxStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._idle: list[socket.socket] = []
        self._closed = False

    def take(self, *, own_network: bool) -> socket.socket:
        """An idle supervisor, or a new one. Only a new one is still in the host's network."""
        with self._lock:
            while own_network and self._idle:
                supervisor = self._idle.pop()
                if not readable([supervisor.fileno()], 0):
                    return supervisor
                supervisor.close()  # It was killed.
        with self._store.ask_for_supervisor() as channel:
            channel.receive()
            return control_socket(channel.take_fds()[0])

    def give_back(self, supervisor: socket.socket) -> None:
        """Keep a supervisor for reuse. None of its sandboxes may have a process left."""
        with self._lock:
            if self._closed:
                supervisor.close()
            else:
                self._idle.append(supervisor)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
