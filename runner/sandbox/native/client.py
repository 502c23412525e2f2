"""The runner's side of the requests to one of the launcher's processes."""

import socket
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from runner.sandbox.native.launcher import wire
from runner.sandbox.native.launcher.wire import Channel
from runner.sandbox.protocol import SandboxError

# Each has a thread waiting at its other end.
_MOST_IDLE = 4


class Client:
    """A channel whose request is complete is kept for the next, which then goes straight to its thread.

    Every method raises EOFError once this is closed, or the process has gone.
    """

    def __init__(self, control: socket.socket) -> None:
        self.control = control
        self._lock = threading.Lock()
        self._idle: list[Channel] = []
        self._closed = False

    def ask(self, name: str, *arguments: object, fds: Sequence[int] = ()) -> Channel:
        """Send a request. The caller closes the channel, or gives it to `keep`."""
        with self._lock:
            if self._closed:
                raise EOFError
            try:
                channel = self._idle.pop() if self._idle else wire.connect(self.control)
            except OSError as error:
                raise SandboxError(f"Could not reach the sandbox launcher: {error}.") from None
        with closed_on_error(channel):
            channel.send((name, arguments), fds)
        return channel

    def keep(self, channel: Channel) -> None:
        with self._lock:
            if self._closed or len(self._idle) == _MOST_IDLE:
                channel.close()
            else:
                self._idle.append(channel)

    def call(self, name: str, *arguments: object, items: Iterable[Any] | None = None) -> Any:
        """Send a request, then any `items` as a stream, and return the answer."""
        with closed_on_error(self.ask(name, *arguments)) as channel:
            if items is not None:
                with suppress(EOFError):  # It gave up early, and its answer says why.
                    channel.send_stream(items)
            answer = channel.receive()
        self.keep(channel)
        return answer

    def stream(self, name: str, *arguments: object) -> Generator[Any, None, None]:
        """The items that answer a request. Closing this early cancels it."""
        with closed_on_error(self.ask(name, *arguments)) as channel:
            yield from channel.receive_stream()
        self.keep(channel)

    def hang_up(self) -> None:
        """Tell the process that no request will follow. It can still write to `control`."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
            with suppress(OSError):
                self.control.shutdown(socket.SHUT_WR)


@contextmanager
def closed_on_error(channel: Channel) -> Iterator[Channel]:
    try:
        yield channel
    except BaseException:
        channel.close()
        raise
