"""Talking to a program or a port in the sandbox. Both go through a command, so the sandbox's rules hold."""

import socket
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress

from runner.agents.protocol import Assignment
from runner.agents.shell import HeadAndTail, Shell
from runner.common.background import in_background
from runner.common.errors import RunnerError

# How long a program gets to exit once its input has ended.
EXIT_SECONDS = 2
# Joins standard input and output to port $2 of host $1: directly, or else through the sandbox's proxy.
_CONNECT = r"""
if ! exec 3<>"/dev/tcp/$1/$2"; then
  [[ $https_proxy && ,$no_proxy, != *,"$1",* ]] || exit
  proxy=${https_proxy#*://}; proxy=${proxy%/}
  exec 3<>"/dev/tcp/${proxy%:*}/${proxy##*:}" || exit
  printf 'CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n' "$1:$2" "$1:$2" >&3
  read -r _ status reason <&3
  [[ $status == 200 ]] || { echo "the proxy answered $status $reason" >&2; exit 1; }
  while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
fi
cat <&0 >&3 & sender=$!
cat <&3 & receiver=$!
wait -n; kill $sender $receiver 2>/dev/null; wait
"""


class Pipes:
    """The commands that serve one MCP server, each with a socket for its input and output."""

    def __init__(self, assignment: Assignment, shell: Shell) -> None:
        self._assignment, self._shell = assignment, shell
        self._lock = threading.Lock()
        self._running: dict[socket.socket, Future[None]] = {}
        self._errors = HeadAndTail(1000)
        # A failure of the sandbox itself, which is not the server's.
        self.fault: RunnerError | None = None

    @property
    def errors(self) -> str:
        """What the latest command has written to standard error."""
        return self._errors.text().strip()

    def to_program(self, argv: Sequence[str], connection: socket.socket) -> None:
        """Start a program on `connection`, which is closed when it exits."""
        self._start([self._shell.bash, "-c", 'exec "$@"', "bash", *argv], self._shell.env, connection)

    def to_port(self, host: str, port: int, connection: socket.socket) -> None:
        self._start([self._shell.bash, "-c", _CONNECT, "bash", host, str(port)], {}, connection)

    def close(self) -> None:
        """End every command's input, and wait briefly for them to exit."""
        with self._lock:
            running = dict(self._running)
            for connection in running:
                _shut(connection)
        wait(running.values(), EXIT_SECONDS)

    def _start(self, argv: Sequence[str], env: dict[str, str], connection: socket.socket) -> None:
        errors = self._errors = HeadAndTail(1000)

        def send(data: bytes) -> None:
            with suppress(OSError):
                connection.sendall(data)

        def run() -> None:
            try:
                self._assignment.run(argv, env=env, stdin=connection, output=send, error_output=errors.write)
            except RunnerError as error:
                self.fault = error
            finally:
                with self._lock, connection:
                    del self._running[connection]
                    _shut(connection)

        connection.setblocking(True)
        with self._lock:
            self._running[connection] = in_background(run)


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
