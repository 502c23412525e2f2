"""What a trial asks of an agent, and what it gives it to work with."""

import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from runner.common.cancel import Cancel
from runner.records.trial import Stop, Usage
from runner.sandbox.protocol import Backend, Command, ConnectionHandler, Exit, Image, Progress, Sandbox

if TYPE_CHECKING:
    from runner.bundle.task import Step, Task
    from runner.environment.scope import Scope
    from runner.sandbox.archive import Member

# Given the sandbox, and the variables that its commands need to reach the network.
SetUp = Callable[[Sandbox, Mapping[str, str]], None]


@dataclass
class Assignment:
    """What an agent is given for one step: the task, its sandbox and its limits.

    Where a caller steps the episode, `sandbox` and `deadline` are set anew for each of its calls.
    """

    task: "Task"
    step: "Step"
    sandbox: Sandbox
    # The step's `agent/` folder on the host. What the sandbox has in /logs/agent is added afterwards,
    # and never replaces a file that is already there.
    logs: Path
    # The variables of every command, proxy settings included.
    env: Mapping[str, str]
    # The host's variables that the user agreed to pass on, for the task's `${VAR}` templates.
    host_variables: Mapping[str, str]
    # To be masked in all that is saved.
    secrets: Sequence[str]
    # Whether the task lets the agent reach any host at all.
    online: bool
    # On the clock of `time.monotonic`.
    deadline: float | None
    cancel: Cancel
    # Call it after each model reply, with that reply's usage. It may request `cancel`, and never raises.
    spend: Callable[[Usage], None]

    @property
    def is_first_step(self) -> bool:
        return self.step == self.task.steps[0]

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bytes | socket.socket = b"",
        timeout: float | None = None,
        output: Callable[[bytes], object] | None = None,
        error_output: Callable[[bytes], object] | None = None,
    ) -> Exit:
        """Run a command as the agent's user, until `timeout` or the step's deadline."""
        timeouts = [seconds for seconds in (timeout, self.seconds_left()) if seconds is not None]
        command = Command(
            argv,
            user=self.step.agent.user,
            env={**self.env, **(env or {})},
            stdin=stdin,
            timeout=min(timeouts, default=None),
            output=output,
            by_agent=True,
            error_output=error_output,
        )
        return self.sandbox.run(command)


@dataclass(frozen=True)
class Outcome:
    """How an agent's step ended."""

    stop: Stop = "finished"
    exit_code: int | None = None
    notes: Sequence[str] = field(default_factory=tuple)

    @classmethod
    def of(cls, ended: Exit) -> "Outcome":
        """The outcome of an agent that is one command."""
        if ended.timed_out:
            return cls("timeout")
        if ended.code == 0:
            return cls("finished", 0)
        return cls("out_of_memory" if ended.out_of_memory else "failed", ended.code)


class Agent(ABC):
    """One trial's agent. `agents.choose.make_agent` makes a new one for each, so it may keep state.

    Making one is cheap, starts nothing, and raises InputError for a spec that cannot work.
    """

    version = "1.0.0"

    def check(self, task: "Task") -> None:  # noqa: B027
        """Before a job starts: raise InputError if it cannot attempt this task."""

    def notices(self) -> Sequence[str]:
        """What the user should be told, once, before a job starts."""
        return ()

    def fingerprint(self) -> str:
        """Whatever can change a result and is not in the spec, such as the hash of the agent's files."""
        return ""

    def has_price(self) -> bool:
        """Whether all that it spends is reported with a cost, so that a budget can hold."""
        return True

    def secrets(self) -> Sequence[str]:
        """Values to mask in all that the trial saves."""
        return ()

    def attach(self, scope: "Scope") -> None:  # noqa: B027
        """Before `install`: start whatever must last as long as the trial, and end with `scope`."""

    def install(self, backend: Backend, image: Image, progress: Progress) -> Image:
        """The image that it runs in: the task's, with any cached layer of its own."""
        return image

    def ports(self) -> Mapping[int, ConnectionHandler]:
        """What it serves on the sandbox's loopback."""
        return {}

    def online_set_up(self) -> SetUp | None:
        """What it must do in the sandbox before the first step, with the network open whatever the task says.

        That is neither timed nor counted as its work.
        """
        return None

    def files(self, task: "Task", step: "Step") -> Sequence["Member"]:
        """What it needs in the sandbox for this step."""
        return ()

    @abstractmethod
    def run(self, assignment: Assignment) -> Outcome:
        """Do the step. Return by the deadline, and raise Cancelled soon after `cancel` is requested."""
