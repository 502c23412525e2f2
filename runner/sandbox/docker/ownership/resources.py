"""What this process has made in the engine. Removal runs in the background, so no trial waits for it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from runner.common.errors import RunnerError
from runner.sandbox.docker.engine.client import Engine, Refused
from runner.sandbox.docker.engine.stream import Stream
from runner.sandbox.docker.ownership.leftovers import owned, remove_all
from runner.sandbox.docker.ownership.owner import OWNER, STOPS_WITH_OWNER, Owner
from runner.sandbox.protocol import SandboxError


class EngineResources:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.owner = Owner()
        self.closed = False
        self._removals = ThreadPoolExecutor(4, "docker-clean-up")
        self._changed = threading.Condition()
        self._creating = 0
        self._made_any = False

    def check_open(self) -> None:
        if self.closed:
            raise SandboxError("The Docker back end has been closed.")

    @contextmanager
    def creating(self) -> Iterator[None]:
        """Count a creation in progress, so that `close` waits for it."""
        with self._changed:
            self.check_open()
            self._creating += 1
            self._made_any = True
        try:
            yield
        finally:
            with self._changed:
                self._creating -= 1
                self._changed.notify_all()

    def create(self, name: str, config: dict[str, Any]) -> None:
        """Make a container whose input will close when the runner that attaches to it dies."""
        config = {
            **config,
            "Labels": {**self.owner.labels, STOPS_WITH_OWNER: "1"},
            "AttachStdin": True,
            "OpenStdin": True,
            "StdinOnce": True,
            # An image's own check would run commands in the sandbox. Podman takes NONE for a command.
            "Healthcheck": None if self.engine.is_podman else {"Test": ["NONE"]},
            "HostConfig": {**config["HostConfig"], "LogConfig": {"Type": "none"}, "Init": False},
        }
        with self.creating():
            self.engine.call(
                "POST", "/containers/create", "make a container", params={"name": name}, json=config
            )

    def start(self, name: str, *, output: bool) -> Stream:
        params = {"stream": 1, "stdin": 1, "stdout": int(output), "stderr": int(output)}
        stream = self.engine.attach(f"/containers/{name}/attach", "attach to a container", params=params)
        try:
            self.engine.call("POST", f"/containers/{name}/start", "start a container")
        except BaseException:
            stream.close()
            raise
        return stream

    def start_helper(self, image: str, argv: Sequence[str], **host_config: str) -> tuple[str, Stream]:
        """Start a container that does a job for a sandbox, out of reach of the sandbox's files."""
        name = self.owner.new_name()
        config = {
            "Image": image,
            "Entrypoint": argv,
            "User": "0:0",
            "WorkingDir": "/",
            "NetworkDisabled": "NetworkMode" not in host_config,
            "HostConfig": {"NetworkMode": "none", **host_config},
        }
        try:
            self.create(name, config)
            return name, self.start(name, output=True)
        except BaseException:
            self.remove_later(name)
            raise

    def remove_later(self, container: str) -> None:
        self.later(lambda: self.engine.remove("containers", container))

    def later(self, removal: Callable[[], object]) -> None:
        """Run a removal in the background. What it misses, `close` finds by its label."""
        with suppress(RuntimeError):
            self._removals.submit(removal)

    def stop_creating(self) -> None:
        """Refuse new objects, and cut off the builds and pulls in progress."""
        with self._changed:
            self.closed = True
        self.engine.abort_streams()

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._creating, self.engine.timeout)
        # An engine that hangs is waited for once, not once for each removal.
        answers = self._made_any and self._answers()
        self._removals.shutdown(wait=answers, cancel_futures=not answers)
        if answers:
            with suppress(RunnerError):
                remove_all(self.engine, owned(self.engine, f"{OWNER}={self.owner.id}"))
        self.owner.release()
        self.engine.close()

    def _answers(self) -> bool:
        try:
            self.engine.request("GET", "/_ping", "answer")
        except SandboxError as error:
            return isinstance(error, Refused)
        return True
