"""A process that is forked ahead of an agent's next command, which then need not wait for a fork.

Like init, it is outside the sandbox's limits and closed to its programs. They can stop or kill it, so
nothing waits for it, and a command that it cannot take gets a fork of its own.
"""

from __future__ import annotations

import _socket
import _thread
import marshal
import os
import signal
from contextlib import suppress

from . import linux, wire
from .execute import close_all_but, execute
from .processes import Processes, Started

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_LONGEST_COMMAND = 64 << 10


class Spare:
    def __init__(self, processes: Processes, limits: dict[str, Any], single_id: bool) -> None:
        self._processes, self._limits, self._single_id = processes, limits, single_id
        self._lock = _thread.allocate_lock()
        self._waiting: tuple[Started, _socket.socket] | None = None

    def prepare(self) -> None:
        """Fork one, unless one is waiting or none can be made."""
        with self._lock, suppress(OSError, EOFError):
            if self._waiting:
                return
            ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
            try:
                started = self._processes.fork("agent", spare=True)
                if started[0] == 0:
                    self._await_command(theirs)
                self._waiting = started, ours
            finally:
                theirs.close()

    def _await_command(self, link: _socket.socket) -> NoReturn:
        try:
            close_all_but([link.fileno(), *self._limits["cgroups"]])
            linux.unblock_signals()  # Or one that came meanwhile would strike the command.
            streams: list[int] = []
            command = marshal.loads(wire.receive_bytes(link, _LONGEST_COMMAND, streams))
            execute(command, self._limits, streams, self._single_id)
        finally:
            os._exit(126)

    def start(self, command: dict[str, Any], streams: list[int]) -> Started | None:
        """Have it become an agent's command. None if there is none, or it could not."""
        if not (waiting := self._take()):
            return None
        started, link = waiting
        message = marshal.dumps(command)
        with suppress(OSError):
            if len(message) <= _LONGEST_COMMAND:
                linux.pidfd_send_signal(started[1], signal.SIGCONT)
                wire.send_bytes(link, message, streams, _socket.MSG_DONTWAIT)
                link.close()
                return started
        self._end(started, link)
        return None

    def dismiss(self) -> None:
        """End it, so that a verifier does not find it among the agent's processes."""
        if waiting := self._take():
            self._end(*waiting)

    def _take(self) -> tuple[Started, _socket.socket] | None:
        with self._lock:
            waiting, self._waiting = self._waiting, None
            self._processes.count_spare()
            return waiting

    def _end(self, started: Started, link: _socket.socket) -> None:
        pid, pidfd, _ = started
        link.close()
        with suppress(ProcessLookupError):
            linux.pidfd_send_signal(pidfd, signal.SIGKILL)
        linux.readable([pidfd])
        os.close(pidfd)
        self._processes.exit_code(pid)
