"""One of our trials' sandboxes, as a Harbor agent sees it."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

from runner.agents.shell import HeadAndTail
from runner.common.deadline import Deadline
from runner.common.errors import AgentError, RunnerError
from runner.common.logs import Log
from runner.common.masking import holds
from runner.environment.scope import Scope
from runner.integrations.harbor.environment import SandboxEnvironment
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Command, Container, Exit, Sandbox, SandboxWrecked

T = TypeVar("T")
LOGGED_OUTPUT = 64 * 1024


class AccessEnded(BaseException):
    """The agent's time or budget is over. Not an Exception, so that the agent's own handlers let it by."""


@dataclass(frozen=True)
class Access:
    """The agent's use of a sandbox, for its set-up or for one step."""

    sandbox: Sandbox
    env: Mapping[str, str]
    user: str | None
    deadline: Deadline
    log: Path
    # Asked before each use.
    may_go_on: Callable[[], bool] = lambda: True


class TrialEnvironment(SandboxEnvironment):
    """One object serves a whole trial, since agents keep the one that their set-up was given."""

    def __init__(self, scope: Scope, withheld: Mapping[str, str]) -> None:
        """`withheld` are the host's variables whose values must not enter the sandbox."""
        task, given = scope.task, scope.task.environment
        super().__init__(
            environment_dir=task.path / "environment",
            environment_name=task.name,
            session_id=scope.folder.name,
            trial_paths=TrialPaths(scope.folder_of(task.steps[0])),
            task_env_config=EnvironmentConfig(workdir=given.workdir, skills_dir=given.skills_dir),
        )
        self._scope, self._withheld = scope, withheld
        self._access: Access | None = None
        self._logging = threading.Lock()
        self._log: Log | None = None
        # The first failure that was ours or the sandbox's. The agent may have caught it.
        self.fault: RunnerError | None = None
        self.was_used = False

    @staticmethod
    def type() -> str:
        return "runner"

    def _validate_definition(self) -> None:
        """The task has been loaded."""

    async def start(self, force_build: bool) -> None:
        raise NotImplementedError("The trial starts its sandbox itself.")

    async def stop(self, delete: bool) -> None:
        raise NotImplementedError("The trial stops its sandbox itself.")

    @contextmanager
    def open(self, access: Access) -> Iterator[None]:
        """Outside this block, every use raises AccessEnded."""
        with Log(access.log, self._scope.secrets) as log:
            self._access, self._log, self.default_user = access, log, access.user
            try:
                yield
            finally:
                with self._logging:
                    self._access = self._log = None

    def _current(self) -> Access:
        if (access := self._access) is None or access.deadline.seconds_left == 0:
            raise AccessEnded
        return access

    @property
    def sandbox(self) -> Sandbox:
        return self._current().sandbox

    def network_env(self) -> Mapping[str, str]:
        return self._current().env

    async def call(self, work: Callable[[], T]) -> T:
        try:
            if not self._current().may_go_on():
                raise AccessEnded
            self.was_used = True
            return await super().call(work)
        except SandboxWrecked:
            # Perhaps only a path that cannot be used. A true wreck shows again when the work is collected.
            raise
        except RunnerError as error:
            self.fault = self.fault or error
            raise

    def run_command(self, container: Container, command: Command) -> Exit:
        self._refuse_keys(map(os.fsencode, [*command.argv, *command.env.values()]))
        timeouts = [
            one for one in (command.timeout, self._current().deadline.seconds_left) if one is not None
        ]
        logged = HeadAndTail(LOGGED_OUTPUT)

        def output(chunk: bytes) -> None:
            logged.write(chunk)
            if command.output:
                command.output(chunk)

        ended = container.run(replace(command, timeout=min(timeouts, default=None), output=output))
        with self._logging:
            if self._log:
                entry = f"$ {command.argv[-1]}\n{logged.text()}[exit code {ended.code}]\n"
                self._log.write(entry.encode(errors="replace"))
        return ended

    def put(self, files: Sequence[Member]) -> None:
        self._refuse_keys(member.content for member in files if member.content)
        super().put(files)

    def _refuse_keys(self, contents: Iterable[bytes | Path]) -> None:
        for content in contents:
            for name, value in self._withheld.items():
                key = os.fsencode(value)
                if key in content if isinstance(content, bytes) else holds(content, [key]):
                    raise AgentError(
                        f"The agent tried to put the value of {name} in the sandbox, where the task's "
                        "programs and the model could read it. To allow that, pass --allow-key-in-sandbox."
                    )
