"""A user's own agent: `-a module:Class`, or an object given to the Python API."""

import asyncio
import hashlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from runner.agents.mcp.servers import McpServers
from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.shell import Shell
from runner.agents.spec import AgentSpec
from runner.agents.trajectory import TrajectoryWriter
from runner.agents.workbench import MOST_OUTPUT, Workbench
from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import AgentError, InputError
from runner.common.extras import require_harbor
from runner.common.logs import Log
from runner.common.masking import secrets_in
from runner.models.prices import CostMeter
from runner.records.trial import Usage


class UserAgent(Protocol):
    async def run(self, instruction: str, sandbox: Workbench) -> object:
        """Do one step."""


class _OverBudget(BaseException):
    """Not an Exception, so that the user's own handlers let it by."""


class CustomAgent(Agent):
    def __init__(self, spec: AgentSpec, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Without a `loop`, each step gets one of its own. Without an instance in the spec, one is made."""
        given: UserAgent | None = spec.instance
        self._spec, self._object, self._loop = spec, given, loop
        self._meter = CostMeter(spec.max_trial_cost)
        # Whether it has used the sandbox in an earlier step.
        self._has_acted = False
        self._class = _import(spec.name) if given is None else type(given)
        self._arguments = {
            **spec.options,
            **{key: value for key in ("model", "base_url", "max_turns") if (value := getattr(spec, key))},
        }
        self.version = str(getattr(self._class if given is None else given, "version", "unknown"))
        if not inspect.iscoroutinefunction(getattr(self._class, "run", None)):
            raise InputError(f"{spec.name} needs a method `async def run(self, instruction, sandbox)`.")
        try:
            inspect.signature(self._class.run).bind(None, "", None)
            if given is None:
                inspect.signature(self._class).bind(**self._arguments)
        except TypeError as error:
            raise InputError(
                f"{spec.name} cannot be called: {error}. Check its --ak options and its `run`."
            ) from None

    def fingerprint(self) -> str:
        with suppress(TypeError, OSError):
            return hashlib.sha256(Path(inspect.getfile(self._class)).read_bytes()).hexdigest()
        return ""

    def secrets(self) -> Sequence[str]:
        return secrets_in(os.environ)

    def run(self, assignment: Assignment) -> Outcome:
        self._assignment = assignment
        trajectory = TrajectoryWriter(
            assignment.logs,
            name=self._spec.name,
            version=self.version,
            model=self._spec.model,
            secrets=assignment.secrets,
        )
        # A class that records no reply may write the file itself, in the sandbox.
        trajectory.final_reply = None
        trajectory.user(assignment.step.prompt)
        return trajectory.finish_with(lambda: self._work(trajectory), assignment.cancel)

    def _work(self, trajectory: TrajectoryWriter) -> Outcome:
        shell = Shell(self._assignment, MOST_OUTPUT)
        with McpServers(self._assignment, shell) as servers:
            bench = Workbench(self._assignment, shell, lambda: servers, trajectory, self._spend)
            try:
                outcome = self._wait_for(bench)
            finally:
                self._has_acted |= bench._has_acted
                bench._close()
        notes = [*shell.notes, *servers.notes, *outcome.notes]
        if servers.tools and not bench._listed_tools:
            notes.append("The task has MCP servers, and the class never called `sandbox.list_tools()`.")
        return replace(outcome, notes=notes)

    def _wait_for(self, bench: Workbench) -> Outcome:
        deadline = Deadline(self._assignment.deadline, self._assignment.cancel)
        try:
            if self._loop:
                outcome = deadline.wait(asyncio.run_coroutine_threadsafe(self._step(bench), self._loop))
            else:
                outcome = deadline.run(lambda: asyncio.run(self._step(bench)))
        except OutOfTime:
            return Outcome("timeout")
        except CancelledError:
            raise AgentError("The agent's coroutine was cancelled from outside.") from None
        return Outcome("timeout") if deadline.seconds_left == 0 else outcome

    async def _step(self, bench: Workbench) -> Outcome:
        agent = self._object = self._make() if self._object is None else self._object
        try:
            self._check_budget()
            await agent.run(self._assignment.step.prompt, bench)
        except BaseException as error:
            if ours := _ours(error):
                if isinstance(ours, _OverBudget):
                    return Outcome("budget")
                raise ours from None
            task = asyncio.current_task()
            if bench._closed or (task and task.cancelling()) or isinstance(error, KeyboardInterrupt):
                raise
            with Log(self._assignment.logs / "traceback.txt", self._assignment.secrets) as log:
                log.write(traceback.format_exc().encode(errors="replace"))
            if not (self._has_acted or bench._has_acted):
                raise AgentError(
                    f"{self._spec.name} raised {error!r} before it had run any command. "
                    "See agent/traceback.txt."
                ) from None
            # Like a program that exits non-zero, it is graded on what it had done.
            return Outcome("failed", 1, [f"It raised {error!r}. See agent/traceback.txt."])
        return Outcome()

    def _make(self) -> UserAgent:
        try:
            made: UserAgent = self._class(**self._arguments)
        except Exception as error:
            raise AgentError(f"{self._spec.name} could not be made: {error!r}") from None
        return made

    def _spend(self, usage: Usage) -> None:
        self._meter.charge(usage, self._assignment.spend)
        self._check_budget()

    def _check_budget(self) -> None:
        if self._meter.over_limit:
            raise _OverBudget


def _ours(error: BaseException) -> BaseException | None:
    """The exception that the user's code only passed on, even from inside a task group."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_ours, error.exceptions)), None)
    return error if isinstance(error, _OverBudget | AgentError) else None


def is_harbor_agent(name: str) -> bool:
    """Whether `module:Class` is a subclass of Harbor's `BaseAgent`. Harbor is not imported to find out."""
    return any(base.__module__ == "harbor.agents.base" for base in getattr(_import(name), "__mro__", ()))


def _import(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "harbor":
            require_harbor()
        raise InputError(
            f"-a {name} cannot be imported: {error!r}. Run from the module's folder, or put it on PYTHONPATH."
        ) from None
