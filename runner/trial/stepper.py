"""Driving an episode for a caller who acts now and then, and may think for any time in between."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from runner.agents.mcp.servers import McpServers
from runner.agents.protocol import Assignment, Outcome
from runner.agents.scripts import Nop
from runner.agents.shell import Shell
from runner.agents.trajectory import TrajectoryWriter
from runner.agents.workbench import MOST_OUTPUT
from runner.common.deadline import Deadline
from runner.common.errors import AgentError, Cancelled, InputError, RunnerError
from runner.common.masking import secrets_in
from runner.records.trial import StepResult, mask_result
from runner.trial.episode import BlockingEpisode, Hooks


class Caller(Nop):
    """Stands for the caller wherever an episode asks what its agent needs."""

    version = "unknown"

    def secrets(self) -> Sequence[str]:
        return secrets_in(os.environ)


class Stepper:
    """Every method blocks, and one runs at a time. Between calls the step's clock stands still."""

    # Those of the step in progress.
    assignment: Assignment
    shell: Shell
    trajectory: TrajectoryWriter

    def __init__(self, episode: BlockingEpisode) -> None:
        self.episode, self.done = episode, False
        self._seconds_used = 0.0
        # What went wrong in the sandbox. It decides the step's result, even if the caller ignores it.
        self._fault: Exception | None = None
        self._servers: McpServers | None = None
        self._connections = ExitStack()

    @property
    def seconds_left(self) -> float | None:
        limit = self.episode.time_limit(self.assignment.step)
        return limit and max(0.0, limit - self._seconds_used)

    def open(self) -> None:
        with self._ending_on_error():
            self.episode.open(Caller())
            self._begin_next()

    def _begin_next(self) -> None:
        episode = self.episode
        if (step := episode.next_step()) is None:
            self.close()
            return
        self.assignment, self._seconds_used = episode.begin(step, Caller(), timed=False), 0
        self.trajectory = TrajectoryWriter(
            self.assignment.logs,
            name=episode.result.agent,
            version=Caller.version,
            secrets=self.assignment.secrets,
            live=False,
        )
        self.trajectory.final_reply = None
        self.trajectory.user(step.prompt)
        self.shell = Shell(self.assignment, MOST_OUTPUT)
        self._connect()

    def _connect(self) -> McpServers:
        # With no deadline, which would end the servers while the caller thinks.
        servers = McpServers(replace(self.assignment, deadline=None), self.shell)
        self._servers = self._connections.enter_context(servers)
        return servers

    def servers(self) -> McpServers:
        """The task's MCP servers, inside `acting`. A fork connects to them when it first needs them."""
        try:
            servers = self._servers or self._connect()
        except AgentError as error:
            # The caller's commands may be the cause, so this must not void the score.
            raise OSError(str(error)) from None
        servers.deadline = Deadline(self.assignment.deadline, self.assignment.cancel)
        return servers

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Have the container running, and the step's clock too, for the length of the block."""
        if (left := self.seconds_left) == 0:
            raise InputError(f"The step {self.assignment.step.name} has used up its time. Call submit().")
        with self._keeping_fault():
            self.assignment.sandbox = self.episode.workspace.resume()
            began = time.monotonic()
            self.assignment.deadline = left and began + left
            try:
                yield
            finally:
                self._seconds_used += time.monotonic() - began
            if self.seconds_left == 0:
                self.assignment.sandbox.kill_agent()

    def fork(self, folder: Path, hooks: Hooks, *, leave_processes: bool) -> "Stepper":
        with self._keeping_fault():
            twin = Stepper(self.episode.fork(folder, hooks, leave_processes=leave_processes))
        scope = twin.episode.scope
        twin.assignment = replace(
            self.assignment,
            logs=scope.folder_of(self.assignment.step) / "agent",
            cancel=scope.cancel,
            spend=twin.episode.spend,
        )
        twin.shell = self.shell.fork(twin.assignment)
        twin.trajectory = self.trajectory.fork(twin.assignment.logs)
        twin._seconds_used = self._seconds_used
        return twin

    def submit(self) -> StepResult:
        """Grade the step and begin the next. Whatever goes wrong ends the episode, and is in its result."""
        episode, result = self.episode, self.episode.step_result
        with self._ending_on_error():
            notes = [*result.notes, *self.shell.notes, *(self._servers.notes if self._servers else ())]
            outcome = Outcome("timeout" if self.seconds_left == 0 else "finished", notes=notes)
            self._disconnect()
            self.trajectory.finish("error" if self._fault else outcome.stop)
            if self._fault:
                raise self._fault
            episode.workspace.resume()
            episode.grade(episode.collect(outcome))
            for span in episode.scope.timings:
                if (span.phase, span.step) == ("agent", result.name):
                    span.seconds = round(self._seconds_used, 4)
            self._begin_next()
        mask_result(episode.result, episode.scope.secrets)
        return result.model_copy(deep=True)

    def close(self, error: Exception | None = None) -> None:
        if not self.done:
            self.done = True
            self._disconnect()
            self.episode.close(error)

    def _disconnect(self) -> None:
        self._servers = None
        self._connections.close()

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.close(error)

    @contextmanager
    def _keeping_fault(self) -> Iterator[None]:
        if self._fault:
            raise self._fault
        try:
            yield
        except RunnerError as error:
            if not isinstance(error, InputError | Cancelled):
                self._fault = error
            raise
