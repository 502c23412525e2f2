"""Serving a sandbox's `ports` from the runner, wherever the engine is and with no network between them."""

import inspect
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from runner.sandbox.docker.containers import forwarder
from runner.sandbox.docker.containers.sandbox import DockerSandbox
from runner.sandbox.docker.engine.client import Refused
from runner.sandbox.docker.engine.stream import STDOUT, Stream, shut_down
from runner.sandbox.protocol import ConnectionHandler, SandboxError

# Runs the forwarder for a task whose own image cannot.
PYTHON_IMAGE = "python:3.11-slim-bookworm"


class Ports:
    def __init__(self, python_image: Callable[[], str]) -> None:
        self._python_image = python_image
        self._without_python: set[str] = set()

    def serve(self, sandbox: DockerSandbox) -> None:
        clean_image = sandbox.clean_image
        if clean_image not in self._without_python:
            with suppress(Refused, _NotListening):
                _forward(sandbox, clean_image)
                return
        _forward(sandbox, self._python_image())
        self._without_python.add(clean_image)


class _NotListening(SandboxError):
    pass


def _forward(sandbox: DockerSandbox, image: str) -> None:
    resources, handlers = sandbox.resources, sandbox.spec.ports
    argv = ["python3", "-I", "-S", "-c", inspect.getsource(forwarder), *map(str, handlers)]
    name, stream = resources.start_helper(image, argv, NetworkMode=f"container:{sandbox.network_holder}")
    end = _HostEnd(stream, handlers)
    threading.Thread(target=end.run, daemon=True).start()

    def stop() -> None:
        stream.abort()
        resources.remove_later(name)

    end.settled.wait(resources.engine.timeout)
    if not end.listening:
        stop()
        raise _NotListening(f"The sandbox's ports could not be opened: {end.errors or 'no answer'}")
    sandbox.on_end(stop)


class _HostEnd:
    def __init__(self, stream: Stream, handlers: Mapping[int, ConnectionHandler]) -> None:
        self._stream, self._handlers = stream, handlers
        self._tunnel = forwarder.Tunnel(stream.write)
        self.settled = threading.Event()
        self.listening = False
        self.errors = ""

    def run(self) -> None:
        while piece := self._stream.read():
            if piece[0] == STDOUT:
                self._tunnel.feed(piece[1], self._on_message)
            else:
                self.errors = (self.errors + piece[1].decode(errors="replace"))[-300:]
        self._tunnel.close()
        self._stream.close()
        self.settled.set()

    def _on_message(self, kind: int, number: int, data: bytes) -> None:
        if kind == forwarder.READY:
            self.listening = True
            self.settled.set()
        elif kind == forwarder.OPEN:
            try:
                ours, theirs = socket.socketpair()
            except OSError:
                # Out of file descriptors, which costs this connection only.
                self._tunnel.send(forwarder.GONE, number)
                return
            self._tunnel.add(number, ours).start()
            threading.Thread(target=_handle, args=(self._handlers[int(data)], theirs), daemon=True).start()


def _handle(handler: ConnectionHandler, connection: socket.socket) -> None:
    # A connection that breaks is the end of the handler's work, not a fault.
    with connection, suppress(OSError):
        try:
            handler(connection)
        finally:
            shut_down(connection)
