"""Running commands in a container and reading its files: all that a compose service can do."""

import json
import math
import posixpath
import socket
import tarfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import requests

from runner.common.errors import RunnerError
from runner.sandbox.archive import Member, packed
from runner.sandbox.docker.containers.download import files_in
from runner.sandbox.docker.containers.execution import ProcessStart, RunningCommand, new_mark, wrap
from runner.sandbox.docker.containers.failed_start import NO_SUCH_USER, is_containers_fault, never_ran
from runner.sandbox.docker.containers.reaper import reap
from runner.sandbox.docker.engine.client import SLOW, Refused
from runner.sandbox.docker.engine.stream import CHUNK, Stream
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.protocol import Command, Exit, Files, SandboxError, SandboxWrecked

CANNOT_START, KILLED = 126, 137
# Each costs a connection. Past this many, the engine is left to discard the oldest one's output.
MOST_DRAINED = 16
# How engines say that what is in a container stands in the way of a path.
IN_THE_WAY = ("not a directory", "too many links", "too many levels", "name too long")
BAD_PATH = (*IN_THE_WAY, "no such file")


class DockerContainer:
    def __init__(
        self, resources: EngineResources, name: str, clean_image: str, env: Mapping[str, str]
    ) -> None:
        self.resources, self.engine, self.name = resources, resources.engine, name
        self.path = f"/containers/{name}"
        # An image that no agent has touched, for the reaper.
        self.clean_image = clean_image
        # Given to every command.
        self.env = env
        # Once set, every call fails with this.
        self._stop_reason: RunnerError | None = None
        # Held to start a command and to freeze the container, which must not overlap.
        self._exec_lock = threading.RLock()
        # Commands that are running or may have left something running.
        self._live: set[RunningCommand] = set()
        self._draining: deque[RunningCommand] = deque()
        self._last_start = ProcessStart(0, 0)
        self._first_agent_start: ProcessStart | None = None
        # As the commands' wrappers saw them.
        self._edited_hosts = self._has_shm_files = False

    def run(self, command: Command) -> Exit:
        with self.explained():
            try:
                execution, start = self._begin(command)
            except Refused as error:
                # Podman refuses the call, where Docker reports a command that could not start.
                if not any(words in error.reason for words in NO_SUCH_USER):
                    raise
                if output := command.error_output or command.output:
                    output(f"{error.reason}\n".encode())
                return Exit(CANNOT_START)
            try:
                return self._finish(execution, start, command)
            finally:
                self._release(execution)

    @contextmanager
    def get(self, path: str) -> Iterator[Files]:
        self.check()
        # With a slash at its end, a link would be followed.
        path = posixpath.normpath(path)
        with self._download(path) as response:
            try:
                yield files_in(self.engine, response, path)
            except tarfile.TarError as error:
                raise SandboxError(f"{path} could not be read out of the sandbox: {error}.") from None

    def unpack(self, files: Iterable[Member]) -> None:
        options = {
            "params": {"path": "/", "copyUIDGID": "false"},
            "headers": {"Content-Type": "application/x-tar"},
        }
        with packed(files) as tar:
            data = iter(lambda: tar.read(CHUNK), b"")
            self.engine.call("PUT", f"{self.path}/archive", "copy files in", slow=True, data=data, **options)

    def stop(self, why: RunnerError) -> None:
        """Make all calls fail with `why`, those in progress too."""
        self._stop_reason = self._stop_reason or why
        for execution in list(self._live):
            execution.stream.abort()

    def check(self) -> None:
        if self._stop_reason:
            raise type(self._stop_reason)(str(self._stop_reason))

    def kill(self) -> None:
        with suppress(SandboxError):
            self.engine.call("POST", f"{self.path}/kill", "kill a container")

    @contextmanager
    def explained(self, *file_faults: str) -> Iterator[None]:
        """Where the engine refuses because the container has stopped, say why it stopped.

        A refusal with one of the words `file_faults` is due to the container's files. An agent must not
        turn a zero into an error by leaving those.
        """
        self.check()
        try:
            yield
        except SandboxError as error:
            self.check()
            if isinstance(error, Refused):
                if any(words in error.reason.lower() for words in file_faults):
                    raise SandboxWrecked(
                        f"The sandbox's own files are in the way: {error.reason[-300:]}"
                    ) from None
                self._await_stop()
                self._check_running()
            raise

    def open_exec(
        self, command: Command, argv: Sequence[str], env: Mapping[str, str], *, terminal: bool = False
    ) -> tuple[str, Stream]:
        config = {
            "Cmd": list(argv),
            "Env": [f"{name}={value}" for name, value in env.items()],
            "User": command.user or "",
            "WorkingDir": command.cwd or "",
            "AttachStdin": terminal or bool(command.stdin),
            "AttachStdout": True,
            "AttachStderr": True,
            "Tty": terminal,
        }
        exec_id = self.engine.call("POST", f"{self.path}/exec", "run a command", json=config)["Id"]
        return exec_id, self.engine.attach(f"/exec/{exec_id}/start", "run a command", json={"Tty": terminal})

    def final_state(self, exec_id: str) -> dict[str, Any]:
        """Wait for the engine's account of a command whose output has ended."""
        deadline = time.monotonic() + self.engine.timeout
        while time.monotonic() < deadline:
            self.check()
            state = self.engine.call("GET", f"/exec/{exec_id}/json", "give a command's exit code")
            if not state["Running"] and state["ExitCode"] is not None:
                return dict(state)
            time.sleep(0.02)
        raise SandboxError("The Docker engine cut off the output of a command that is still running.")

    def _download(self, path: str) -> requests.Response:
        try:
            return self.engine.request(
                "GET",
                f"{self.path}/archive",
                f"read {path}",
                wait=self.engine.timeout * SLOW,
                params={"path": path.encode(errors="surrogateescape")},
                headers={"Accept-Encoding": "identity"},
                stream=True,
            )
        except Refused as error:
            self.check()
            absent = error.status == 404 and self._inspect() is not None
            if absent or any(words in error.reason.lower() for words in BAD_PATH):
                raise FileNotFoundError(path) from None
            raise

    def _begin(self, command: Command) -> tuple[RunningCommand, ProcessStart]:
        mark, env = new_mark(), {**self.env, **command.env}
        wrapped = wrap(command.argv, env, mark, errors_apart=command.error_output is not None)
        with self._exec_lock:
            execution = self._open(command, *wrapped, mark)
            execution.await_start(self.engine.timeout)
            if execution.hung_up and not execution.parser.start:
                # No working shell, or no such user or folder. The engine runs it, or says why not.
                self._release(execution)
                self._exit_code(execution)
                execution = self._open(command, command.argv, env, mark)
            last = self._last_start
            self._last_start = execution.parser.start or ProcessStart(last.tick, last.pid + 1)
            if command.by_agent and self._first_agent_start is None:
                self._first_agent_start = self._last_start
            start = self._last_start
        if command.stdin:
            threading.Thread(target=_send, args=(execution.stream, command.stdin), daemon=True).start()
        return execution, start

    def _open(
        self, command: Command, argv: Sequence[str], env: Mapping[str, str], mark: str
    ) -> RunningCommand:
        execution = RunningCommand(*self.open_exec(command, argv, env), mark, command)
        self._live.add(execution)
        if self._stop_reason:
            execution.stream.abort()
        return execution

    def _finish(self, execution: RunningCommand, start: ProcessStart, command: Command) -> Exit:
        deadline = time.monotonic() + (math.inf if command.timeout is None else command.timeout)
        while not execution.relay(min(deadline - time.monotonic(), self.engine.timeout)):
            if time.monotonic() >= deadline:
                self._reap(start, [other for other in list(self._live) if other is not execution])
                execution.relay(5)
                self.check()
                return Exit(KILLED, timed_out=True)
            # A quiet command and a hung engine sound alike.
            self._check_running()
        self.check()
        if ending := execution.parser.report:
            self._edited_hosts |= bool(ending.edited_hosts)
            self._has_shm_files = bool(ending.has_shm_files)
            return Exit(ending.code, out_of_memory=ending.memory_kills > 0)
        code = self._exit_code(execution)
        if code == KILLED:
            self._await_stop()
        return Exit(code, out_of_memory=self._check_running()["OOMKilled"] and code == KILLED)

    def _exit_code(self, execution: RunningCommand) -> int:
        """The exit code as the engine has it. Raises if the engine failed to start the command."""
        state, said = self.final_state(execution.id), execution.opening.decode(errors="replace").strip()
        unstarted = not execution.parser.start and never_ran(self.engine, state, said)
        if unstarted and not is_containers_fault(self.engine, self.name, said):
            raise Refused("start a command", 500, said or "it gave no reason")
        return int(state["ExitCode"])

    def _release(self, execution: RunningCommand) -> None:
        ending = execution.parser.report
        if ending and not ending.left_processes:
            self._live.discard(execution)
            execution.stream.close()
        else:
            threading.Thread(target=execution.drain, daemon=True).start()
            self._draining.append(execution)
            if len(self._draining) > MOST_DRAINED:
                self._draining.popleft().stream.abort()

    def _reap(self, since: ProcessStart, spared: list[RunningCommand]) -> None:
        with self._exec_lock:
            sessions = [other.parser.start.pid for other in spared if other.parser.start]
            if reap(self.resources, self.name, self.clean_image, since, sessions):
                return
        self._check_running()
        self.stop(SandboxWrecked("The sandbox's processes could not be ended, so it was."))
        self.kill()
        self.check()

    def _await_stop(self) -> None:
        """Wait briefly for the engine to see a container's end, which comes after calls fail."""
        with suppress(SandboxError):
            self.engine.request("POST", f"{self.path}/wait", "wait for a container", wait=1)

    def _inspect(self) -> Any:
        return self.engine.find(f"{self.path}/json", "describe a container")

    def _check_running(self) -> dict[str, Any]:
        found = self._inspect()
        self.check()
        if found and found["State"]["Running"]:
            return dict(found["State"])
        # OOMKilled may date from any earlier command, so it does not rule out a kill from outside.
        if found and not (actions := self._events(found)) & {"kill", "stop"}:
            if found["State"]["OOMKilled"]:
                raise SandboxWrecked("The sandbox ran out of memory, and its first process was killed.")
            if "die" in actions:
                raise SandboxWrecked(f"The sandbox's first process exited with {found['State']['ExitCode']}.")
        raise SandboxError("The container was stopped from outside, or the Docker engine was restarted.")

    def _events(self, found: dict[str, Any]) -> set[str]:
        """The container's events, which tell its own death from a `docker kill` that costs no score."""
        filters = json.dumps({"container": [found["Id"]]})
        until = datetime.fromisoformat(found["State"]["FinishedAt"]).timestamp() + 1
        params = {"since": 1, "until": f"{max(until, 2):.3f}", "filters": filters}
        lines = self.engine.request("GET", "/events", "list events", params=params).text.splitlines()
        return {json.loads(line).get("Action") for line in lines}


@contextmanager
def unstarted_container(
    resources: EngineResources, image: str, **host_config: Any
) -> Iterator[DockerContainer]:
    """A container that never runs, through which to read an image's files or to fill a volume."""
    name = resources.owner.new_name()
    try:
        resources.create(name, {"Image": image, "Entrypoint": ["none"], "HostConfig": host_config})
        yield DockerContainer(resources, name, image, {})
    finally:
        resources.engine.remove("containers", name)


def _send(stream: Stream, source: bytes | socket.socket) -> None:
    if isinstance(source, socket.socket):
        with suppress(OSError):
            while (data := source.recv(CHUNK)) and stream.write(data):
                pass
    else:
        stream.write(source)
    stream.end_input()
