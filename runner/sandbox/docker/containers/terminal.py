"""A command on one of the engine's pseudo-terminals, offered as a plain file descriptor."""

import socket
import threading
from contextlib import suppress

from runner.sandbox.docker.containers.container import DockerContainer
from runner.sandbox.docker.engine.client import Refused
from runner.sandbox.docker.engine.stream import CHUNK, Stream, shut_down


class DockerTerminal:
    def __init__(self, container: DockerContainer, exec_id: str, stream: Stream) -> None:
        self._container, self._id, self._stream = container, exec_id, stream
        self._outer, self._inner = socket.socketpair()
        self._output_ended = threading.Event()
        threading.Thread(target=self._copy_output, daemon=True).start()
        threading.Thread(target=self._copy_input, daemon=True).start()

    def fileno(self) -> int:
        return self._outer.fileno()

    def resize(self, rows: int, columns: int) -> None:
        # Refused once the command has ended.
        with suppress(Refused):
            params = {"h": rows, "w": columns}
            self._container.engine.call(
                "POST", f"/exec/{self._id}/resize", "resize a terminal", params=params
            )

    def wait(self) -> int:
        self._output_ended.wait()
        with self._container.explained():
            return int(self._container.final_state(self._id)["ExitCode"])

    def close(self) -> None:
        self._stream.close()
        shut_down(self._inner)
        self._inner.close()

    def _copy_output(self) -> None:
        with suppress(OSError):
            while data := self._stream.read_terminal():
                self._inner.sendall(data)
        shut_down(self._inner, socket.SHUT_WR)
        self._output_ended.set()

    def _copy_input(self) -> None:
        with suppress(OSError):
            while data := self._inner.recv(CHUNK):
                self._stream.write(data)
