"""What a user's own agent is given to work with. Its public methods are part of the Python API."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from runner.agents.mcp.servers import McpResult, McpServers, McpTool
from runner.agents.protocol import Assignment
from runner.agents.shell import CommandResult, Shell
from runner.agents.trajectory import TrajectoryWriter
from runner.common.background import in_background
from runner.common.deadline import OutOfTime
from runner.common.errors import Cancelled, RunnerError
from runner.common.limits import MIB
from runner.models.messages import ToolCall
from runner.records.trial import Usage

T = TypeVar("T")
MOST_OUTPUT = 16 * MIB


def on_a_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Like `asyncio.to_thread`, whose small pool would make trials wait for one another."""
    return asyncio.wrap_future(in_background(work))


def _plain(kind: Callable[[Any], T], values: Iterable[object] | None) -> list[T] | None:
    """The values as a list of `kind`. Training code holds them as arrays or tensors, which are not JSON."""
    return None if values is None else list(map(kind, values))


def _as_text(content: object) -> str:
    return f"[{len(content):,} bytes]" if isinstance(content, bytes | bytearray) else str(content)


def _dicts(name: str, values: Sequence[Mapping[str, Any]] | None) -> list[Mapping[str, Any]] | None:
    if values is not None and not all(isinstance(value, Mapping) for value in values):
        raise TypeError(f"{name} must be a list of dicts, as a chat template takes.")
    return None if values is None else list(values)


class Workbench:
    """One step's sandbox. Everything runs as the agent's user and goes into the trajectory."""

    def __init__(
        self,
        assignment: Assignment,
        shell: Shell,
        servers: Callable[[], McpServers],
        trajectory: TrajectoryWriter,
        spend: Callable[[Usage], None],
    ) -> None:
        self._assignment, self._trajectory, self._spend = assignment, trajectory, spend
        self._shell, self._servers, self._ids = shell, servers, itertools.count(1)
        self._closed = self._has_acted = self._listed_tools = False
        # Kept, so that a fault of the sandbox counts even if the user's code swallows the exception.
        self._fault: RunnerError | None = None

    @property
    def step(self) -> str:
        return self._assignment.step.name

    @property
    def seconds_left(self) -> float | None:
        return self._assignment.seconds_left()

    async def exec(self, command: str, *, timeout: float | None = None) -> CommandResult:
        """Run a command in a new bash shell. What it leaves in the background keeps running."""
        return await self._call(
            "bash", {"command": command}, lambda: self._shell.run(command, timeout=timeout)
        )

    async def read_file(self, path: str) -> str:
        """The text of a file. Raises OSError if it cannot be read."""
        return await self._call("read_file", {"path": path}, lambda: self._shell.read(path))

    async def read_bytes(self, path: str) -> bytes:
        """All the bytes of a file. Raises OSError if it cannot be read."""
        return await self._call("read_file", {"path": path}, lambda: self._shell.read_bytes(path))

    async def write_file(self, path: str, content: str | bytes) -> None:
        """Write a file, making its folders. Raises OSError if it cannot be written."""
        data = content.encode() if isinstance(content, str) else content
        arguments = {"path": path, "content": _as_text(content)}
        await self._call("write_file", arguments, lambda: self._shell.write(path, data))

    async def list_tools(self) -> list[McpTool]:
        """The tools of the task's MCP servers."""
        self._listed_tools = True
        return self._servers().tools

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> McpResult:
        """Call one of `list_tools`. A call that fails in any way is a result with `is_error`."""
        given, self._listed_tools = dict(arguments or {}), True
        return await self._call(name, given, lambda: self._servers().call(name, given))

    def record(
        self,
        text: str,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_usd: float | None = None,
        prompt_token_ids: Iterable[int] | None = None,
        completion_token_ids: Iterable[int] | None = None,
        logprobs: Iterable[float] | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Add a reply of your model to the trajectory, and its cost to the budgets.

        `messages` and `tools` are all that the model was given for this reply.
        """
        self._check_open()
        if offered := _dicts("tools", tools):
            self._trajectory.offer(offered)
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cost_usd=cost_usd)
        self._trajectory.reply(
            text,
            usage=usage,
            prompt_token_ids=_plain(int, prompt_token_ids),
            completion_token_ids=_plain(int, completion_token_ids),
            logprobs=_plain(float, logprobs),
            messages=_dicts("messages", messages),
        )
        self._spend(usage)

    async def _call(self, name: str, arguments: dict[str, Any], work: Callable[[], T]) -> T:
        def call() -> T:
            self._check_open()
            self._has_acted = True
            call_id = f"{self.step}-{next(self._ids)}"
            self._trajectory.reply("", calls=[ToolCall(call_id, name, arguments)])
            try:
                value = work()
            except OutOfTime:
                raise Cancelled("The step is over.") from None
            except Exception as error:
                self._fault = self._fault or (error if isinstance(error, RunnerError) else None)
                self._answer(call_id, str(error), failed=True)
                raise
            if isinstance(value, McpResult):
                self._answer(call_id, value.text[:MIB], failed=value.is_error)
            else:
                text = value.output if isinstance(value, CommandResult) else _as_text(value or "")
                self._answer(call_id, text[:MIB], failed=False)
            return value

        return await self._act(call)

    async def _act(self, work: Callable[[], T]) -> T:
        """Do something that blocks in the sandbox."""
        return await on_a_thread(work)

    def _answer(self, call_id: str, text: str, *, failed: bool) -> None:
        if not self._closed:
            self._trajectory.result(call_id, text, failed=failed)

    def _check_open(self) -> None:
        if self._closed or self.seconds_left == 0:
            raise Cancelled("The step is over.")

    def _close(self) -> None:
        self._closed = True
        if self._fault:
            raise self._fault
