"""The runner's side of a running command."""

import fcntl
import os
import select
import socket
import struct
import termios
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from runner.sandbox.native.launcher.wire import CHUNK, Channel
from runner.sandbox.protocol import Command, Exit, SandboxSpec

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def workdir(spec: SandboxSpec) -> str:
    return os.path.join("/", spec.workdir or spec.image.workdir)


def describe(command: Command, spec: SandboxSpec, role: str = "", **defaults: str) -> dict[str, object]:
    """What init needs in order to start it, in plain types."""
    env = {"PATH": _PATH, **defaults, **spec.image.env, **spec.env, **command.env}
    return {
        "argv": [str(word) for word in command.argv],
        "cwd": os.path.join(workdir(spec), command.cwd or ""),
        "user": command.user or spec.image.user,
        "env": {str(name): str(value) for name, value in env.items()},
        "stdin": bool(command.stdin),
        "outputs": 2 if command.error_output else 1,
        "timeout": command.timeout,
        "role": role or ("agent" if command.by_agent else "other"),
    }


def follow(channel: Channel, command: Command) -> tuple[Exit, bool]:
    """Feed the command and pass on its output until it exits. Also says whether the request is complete."""
    channel.receive()
    feeding = channel.take_fds()
    outputs = {feeding.pop(0): command.output or (lambda _: None)}
    if command.error_output:
        outputs[feeding.pop(0)] = command.error_output
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    try:
        stdin = _Input(command.stdin, feeding, poller)
        for fd in outputs:
            os.set_blocking(fd, False)
            poller.register(fd, select.POLLIN)
        while channel.fileno() not in (ready := dict(poller.poll())):
            for fd, output in outputs.items():
                if fd in ready and _pass_on(fd, CHUNK, output) == 0:
                    poller.unregister(fd)
            if stdin.awaited in ready:
                stdin.advance()
        result, complete = channel.receive()
        # Only what is in the pipe now: a background process could keep it full for ever.
        for fd, output in outputs.items():
            (waiting,) = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))
            if waiting:
                _pass_on(fd, waiting, output)
        return Exit(*result), complete
    finally:
        for fd in (*outputs, *feeding):
            os.close(fd)


def _pass_on(fd: int, most: int, output: Callable[[bytes], object]) -> int | None:
    try:
        data = os.read(fd, most)
    except BlockingIOError:  # The command read its own output.
        return None
    if data:
        output(data)
    return len(data)


class _Input:
    """Feeds a command without blocking: it waits for room in the pipe, or else for more from the socket."""

    def __init__(self, source: bytes | socket.socket, pipes: list[int], poller: "select.poll") -> None:
        """`pipes` holds the command's input, if it has any, until that is closed."""
        self._socket = source if isinstance(source, socket.socket) else None
        self._unsent = memoryview(b"" if isinstance(source, socket.socket) else source)
        self._pipes, self._poller = pipes, poller
        self.awaited: int | None = None
        if pipes:
            os.set_blocking(pipes[0], False)
            self._await_next()

    def advance(self) -> None:
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._pipes[0], self._unsent[:CHUNK]) :]
            elif self._socket:
                self._unsent = memoryview(self._socket.recv(CHUNK))
                self._socket = self._socket if self._unsent else None
        except BlockingIOError:
            return
        except ConnectionError:
            self._unsent, self._socket = memoryview(b""), None
        self._await_next()

    def _await_next(self) -> None:
        if self.awaited is not None:
            self._poller.unregister(self.awaited)
        if self._unsent:
            self._poller.register(fd := self._pipes[0], select.POLLOUT)
            self.awaited = fd
        elif self._socket:
            self._poller.register(fd := self._socket.fileno(), select.POLLIN)
            self.awaited = fd
        else:
            os.close(self._pipes.pop())
            self.awaited = None


class NativeTerminal:
    def __init__(self, channel: Channel, guard: Callable[[], AbstractContextManager[None]]) -> None:
        self._channel, self._guard = channel, guard
        self._lock = threading.Lock()
        self._code: int | None = None
        # Closed only with this object: its user may still be reading after the sandbox has ended.
        weakref.finalize(self, channel.close)
        channel.receive()
        self._link = socket.socket(fileno=channel.take_fds()[0])
        weakref.finalize(self, self._link.close)

    def fileno(self) -> int:
        return self._link.fileno()

    def resize(self, rows: int, columns: int) -> None:
        with suppress(EOFError):
            self._channel.send((rows, columns))

    def wait(self) -> int:
        with self._lock:
            if self._code is None:
                with self._guard():
                    self._code = int(self._channel.receive())
            return self._code
