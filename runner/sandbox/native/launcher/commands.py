"""Init's side of a running command: its pipes or terminal, its deadline and its exit."""

from __future__ import annotations

import _thread
import fcntl
import os
import signal
import socket
import struct
import termios
import time
from contextlib import ExitStack, suppress

from ...overlay import closing
from . import linux
from .execute import execute, spawn
from .processes import Processes, Started
from .spare import Spare
from .wire import CHUNK, Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_UNLOCK_TERMINAL, _OPEN_TERMINAL_PEER = 0x40045431, 0x5441


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    os.fchmod(ends[0], 0o666)  # So that any user can open /dev/stdout.
    return ends


class Commands:
    def __init__(self, processes: Processes, limits: dict[str, Any], single_id: bool) -> None:
        self._processes, self._limits, self._single_id = processes, limits, single_id
        self.spare = Spare(processes, limits, single_id)
        self._agent_commands = 0

    def _start(self, command: dict[str, Any], streams: list[int]) -> Started:
        if command["role"] != "agent":
            self.spare.dismiss()
        else:
            self._agent_commands += 1
            if started := self.spare.start(command, streams):
                return started
        how = command, self._limits, streams, self._single_id
        pid, pidfd, mark = self._processes.fork(command["role"], spawn=lambda: spawn(*how))
        if pid == 0:
            execute(*how)
        return pid, pidfd, mark

    def run(self, channel: Channel, command: dict[str, Any]) -> None:
        """Hand the runner the command's pipes, then its exit. The output never passes through init.

        With the exit comes whether the request is complete. It is not while any process can still print.
        """
        kills = self._processes.memory_kills
        with ExitStack() as read_ends:
            with ExitStack() as stack:
                reading, writing = [], []
                for _ in range(command["outputs"]):
                    read_end, write_end = _pipe()
                    reading.append(read_ends.enter_context(closing(read_end)))
                    writing.append(stack.enter_context(closing(write_end)))
                stdin, *feeding = _pipe() if command["stdin"] else (os.open("/dev/null", os.O_RDONLY),)
                for fd in (stdin, *feeding):
                    stack.callback(os.close, fd)
                pid, pidfd, mark = self._start(command, [stdin, writing[0], writing[-1]])
                with suppress(EOFError):
                    channel.send(None, [*reading, *feeding])
            with closing(pidfd), suppress(EOFError):
                if command["role"] != "entrypoint":
                    code, timed_out = self._wait(channel, pid, pidfd, mark, command["timeout"])
                    complete = all(map(linux.has_no_writer, reading))
                    channel.send(((code, timed_out, self._processes.memory_kills > kills), complete))
                    if complete:
                        # This thread stays, as a parent must. An agent that is one script needs no spare.
                        if command["role"] == "agent" and self._agent_commands > 1:
                            self.spare.prepare()
                        return
                    channel.receive()  # Until the runner has read what the command wrote.
            channel.close()
            # What it left in the background must neither block nor die when it prints.
            _discard(reading)

    def _wait(
        self, channel: Channel, pid: int, pidfd: int, mark: str, timeout: float | None, terminal: int = -1
    ) -> tuple[int, bool]:
        """At the deadline, or if the runner hangs up, end all that the command started."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            ready = linux.readable([pidfd, channel.fileno()], deadline and deadline - time.monotonic())
            if pidfd in ready:
                return self._processes.exit_code(pid), False
            if not ready:
                break
            try:
                _resize(terminal, *channel.receive())
            except EOFError:
                break
        with suppress(ProcessLookupError):
            linux.pidfd_send_signal(pidfd, signal.SIGKILL)
        self._processes.end(lambda other: other == mark)
        return self._processes.exit_code(pid), True

    def terminal(self, channel: Channel, command: dict[str, Any], rows: int, columns: int) -> None:
        """Run a command on a terminal, relayed over a socket so that the stream ends with it."""
        ours, theirs = socket.socketpair()
        with ours, theirs, closing(os.open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)) as master:
            fcntl.ioctl(master, _UNLOCK_TERMINAL, struct.pack("i", 0))
            _resize(master, rows, columns)
            with closing(
                fcntl.ioctl(master, _OPEN_TERMINAL_PEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)
            ) as slave:
                pid, pidfd, mark = self._start(command, [slave] * 3)
            with closing(pidfd):
                _thread.start_new_thread(_relay_keys, (ours.dup(), os.dup(master)))
                _thread.start_new_thread(_relay_screen, (ours.dup(), os.dup(master), os.dup(pidfd)))
                channel.send(None, [theirs.fileno()])
                theirs.close()
                channel.send(self._wait(channel, pid, pidfd, mark, command["timeout"], master)[0])
        channel.close()


def _discard(pipes: list[int]) -> None:
    while True:
        for fd in linux.readable(pipes):
            with suppress(BlockingIOError):
                if not os.read(fd, 65536):
                    pipes.remove(fd)
        if not pipes:
            return
        time.sleep(0.001)  # Init's CPU time is outside the sandbox's limit.


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def _relay_keys(link: socket.socket, master: int) -> None:
    with link, closing(master), suppress(OSError):
        while keys := link.recv(4096):
            while keys:
                keys = keys[os.write(master, keys) :]


def _relay_screen(link: socket.socket, master: int, pidfd: int) -> None:
    with link, closing(master), closing(pidfd):
        with suppress(OSError):
            while pidfd not in linux.readable([master, pidfd]):
                link.sendall(os.read(master, 65536))
            # Its last words, but not all that a background job goes on to print.
            left = CHUNK
            while left > 0 and linux.readable([master], 0) and (data := os.read(master, 65536)):
                link.sendall(data)
                left -= len(data)
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
