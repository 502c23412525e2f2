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


def follow(channel: Channel, command: Command) -> Exit:
    """Feed the command and pass on its output until it exits."""
    channel.receive()
    feeding = channel.take_fds()
    outputs = {feeding.pop(0): command.output or (lambda _: None)}
    if command.error_output:
        outputs[feeding.pop(0)] = command.error_output
    unsent = memoryview(command.stdin)
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    try:
        for fd in feeding:
            os.set_blocking(fd, False)
            poller.register(fd, select.POLLOUT)
        for fd in outputs:
            os.set_blocking(fd, False)
            poller.register(fd, select.POLLIN)
        while channel.fileno() not in (ready := dict(poller.poll())):
            for fd, output in outputs.items():
                if fd in ready and _pass_on(fd, CHUNK, output) == 0:
                    poller.unregister(fd)
            if feeding and feeding[0] in ready and not (unsent := _feed(feeding[0], unsent)):
                poller.unregister(feeding[0])
                os.close(feeding.pop())
        result = Exit(*channel.receive())
        # Only what is in the pipe now: a background process could keep it full for ever.
        for fd, output in outputs.items():
            (waiting,) = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))
            if waiting:
                _pass_on(fd, waiting, output)
        return result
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


def _feed(fd: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(fd, unsent[:CHUNK]) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]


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
