"""The processes that sandboxes are made by. Making one costs milliseconds, so they are used again."""

import socket
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from runner.sandbox.native.launcher import wire
from runner.sandbox.native.launcher.linux import readable
from runner.sandbox.native.store import SandboxStore

# How long to wait for an init that is still unmounting its last sandbox. After that, a new one is quicker.
_READY_SECONDS = 0.1


class Supervisor:
    """One supervisor, and the init of its last sandbox, which may be able to serve the next."""

    def __init__(self, control: socket.socket) -> None:
        self.control = control
        self._init: socket.socket | None = None

    def start(self, plan: dict[str, object], fds: Sequence[int]) -> tuple[socket.socket, int]:
        """Start a sandbox. Returns its init's control socket and pidfd."""
        if self._init:
            with suppress(EOFError, ConnectionError):
                if readable([self._init.fileno()], _READY_SECONDS) and self._init.recv(1) == wire.READY:
                    return self._ask(self._init, plan, fds)
            self._init.close()
        return self._ask(self.control, plan, fds)

    def _ask(
        self, whom: socket.socket, plan: dict[str, object], fds: Sequence[int]
    ) -> tuple[socket.socket, int]:
        with wire.connect(whom) as channel:
            channel.send(("init", (plan,)), fds)
            channel.receive()
            control, pidfd, *requests = channel.take_fds()
        if requests:
            self._init = wire.control_socket(requests[0])
        return wire.control_socket(control), pidfd

    def close(self) -> None:
        self.control.close()
        if self._init:
            self._init.close()


class SupervisorPool:
    def __init__(self, store: SandboxStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._idle: deque[Supervisor] = deque()
        self._closed = False

    def take(self, *, own_network: bool) -> Supervisor:
        """The one that has been idle longest, or a new one. Only a new one is still in the host's network."""
        with self._lock:
            while own_network and self._idle:
                supervisor = self._idle.popleft()
                if not readable([supervisor.control.fileno()], 0):
                    return supervisor
                supervisor.close()  # It was killed.
        with self._store.launcher.ask("supervisor") as channel:
            channel.receive()
            return Supervisor(wire.control_socket(channel.take_fds()[0]))

    def give_back(self, supervisor: Supervisor) -> None:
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
