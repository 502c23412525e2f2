"""A conversation run by the Claude Agent SDK, made to look like one of our loop's."""

import asyncio
import json
import operator
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import claude_agent_sdk as sdk

from runner.agents.agent_file.load import LoadedAgent
from runner.agents.loop import Event, Tool, ToolCrashed, ToolError, TurnEnd
from runner.agents.tools.user_code import describe_exception
from runner.common.cancel import Cancel
from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import Cancelled
from runner.conversations.agent_sdk_options import SERVER, TOOL_PREFIX, build_options
from runner.models.failures import ProviderError, Unreachable
from runner.models.gateway.replies import ANTHROPIC_STOPS
from runner.models.messages import Reply, ToolCall, ToolResult, read_call
from runner.records.trial import Stop, Usage

# How long an interrupted turn may take to wind down before its process counts as lost.
GRACE_SECONDS = 15
_LIMITS: dict[str, Stop] = {"error_max_turns": "turns", "error_max_budget_usd": "budget"}


@dataclass
class _Turn:
    text: str
    # Thrown when the turn ends, to release a function tool that is still running.
    over: Cancel = field(default_factory=Cancel)
    done: Future[TurnEnd] = field(default_factory=Future)


class SdkChat:
    """One process for one case. The SDK's client must stay on one task, so turns queue for that task."""

    def __init__(self, config: LoadedAgent, document: Any, observe: Callable[[Event], None]) -> None:
        self._observe = observe
        self._home = tempfile.TemporaryDirectory(prefix="runner-claude-", ignore_cleanup_errors=True)
        tools = [self._serve_tool(tool) for tool in config.agent(document=document).tools]
        self._stderr: deque[str] = deque(maxlen=3)
        self._options = replace(
            build_options(config, self._home.name),
            mcp_servers={SERVER: sdk.create_sdk_mcp_server(SERVER, tools=tools)} if tools else {},
            stderr=self._stderr.append,
        )
        self._calls: dict[str, tuple[ToolCall, float]] = {}
        # What function tools returned, by name and arguments. The SDK passes back only text.
        self._returned: defaultdict[str, deque[ToolResult]] = defaultdict(deque)
        self._counted = [0, 0, 0, 0]
        self._turn = _Turn("")
        self._client: sdk.ClaudeSDKClient | None = None
        self._lost: str | None = None
        self._turns: asyncio.Queue[_Turn] = asyncio.Queue()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def send(self, text: str, *, max_requests: int, deadline: Deadline) -> TurnEnd:
        """Run one turn. `max_requests` is unused, since the process was given it when it started."""
        turn = _Turn(text)
        turn.done.set_running_or_notify_cancel()
        if self._lost:
            raise Unreachable(self._lost)
        self._loop.call_soon_threadsafe(self._turns.put_nowait, turn)
        try:
            return deadline.wait(turn.done)
        except OutOfTime:
            turn.over.request("timeout")
            asyncio.run_coroutine_threadsafe(self._interrupt(), self._loop)
            try:
                Deadline(time.monotonic() + GRACE_SECONDS, deadline.cancel).wait(turn.done)
            except OutOfTime:
                self._lost = "the Claude Agent SDK's process did not stop when its turn timed out"
            except ProviderError:
                pass  # An interrupted turn ends as a failed one.
            return TurnEnd("timeout")
        finally:
            turn.over.request("the turn ended")

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(GRACE_SECONDS * 2)
        self._home.cleanup()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._task]))

    async def _serve(self) -> None:
        client = sdk.ClaudeSDKClient(self._options)
        try:
            while True:
                self._turn = turn = await self._turns.get()
                try:
                    if self._client is None:
                        await client.connect()
                        self._client = client
                    turn.done.set_result(await self._converse(client, turn))
                except Exception as error:
                    if not isinstance(error, ProviderError):
                        cause = " ".join(f"{describe_exception(error)} {' '.join(self._stderr)}".split())
                        self._lost = f"the Claude Agent SDK's process was lost: {cause}"
                    turn.done.set_exception(Unreachable(self._lost) if self._lost else error)
        finally:
            with suppress(Exception):
                await client.disconnect()

    async def _interrupt(self) -> None:
        with suppress(Exception):
            if self._client:
                await self._client.interrupt()

    async def _converse(self, client: sdk.ClaudeSDKClient, turn: _Turn) -> TurnEnd:
        if turn.over.requested:
            return TurnEnd("timeout")
        await client.query(turn.text)
        last = None
        async for message in client.receive_response():
            if isinstance(message, sdk.ResultMessage):
                last = message
                self._count(message)
            elif isinstance(message, sdk.AssistantMessage | sdk.UserMessage) and not turn.over.requested:
                self._record(message)
        if last is None:
            raise EOFError("it ended without a result")
        return _outcome(last)

    def _record(self, message: sdk.AssistantMessage | sdk.UserMessage) -> None:
        parent = (
            self._calls[message.parent_tool_use_id][0] if message.parent_tool_use_id in self._calls else None
        )
        subagent = str(parent.arguments.get("subagent_type")) if parent else None
        for block in message.content:
            if isinstance(block, sdk.ToolUseBlock):
                call = read_call(block.id, block.name.removeprefix(TOOL_PREFIX), block.input)
                self._calls[block.id] = (call, time.monotonic())
                self._observe(Event(Reply(calls=(call,)), subagent, parent))
            elif isinstance(block, sdk.ToolResultBlock) and block.tool_use_id in self._calls:
                call, started = self._calls[block.tool_use_id]
                content = block.content or ""
                text = (
                    content
                    if isinstance(content, str)
                    else "\n".join(part.get("text", "") for part in content)
                )
                result = ToolResult(call, error=text) if block.is_error else ToolResult(call, text)
                result = returned.popleft() if (returned := self._returned[_signature(call)]) else result
                self._observe(
                    Event(replace(result, call=call, seconds=time.monotonic() - started), subagent, parent)
                )

    def _count(self, result: sdk.ResultMessage) -> None:
        """Report the turn's tokens. Only `model_usage` includes subagents, and it is a running total."""
        models: list[Any] = list((result.model_usage or {}).values())
        totals = [
            sum(model.get(f"{kind}Tokens", 0) for model in models)
            for kind in ("input", "output", "cacheReadInput", "cacheCreationInput")
        ]
        fresh, output, read, written = map(operator.sub, totals, self._counted)
        if (prompt := fresh + read + written) > 0:
            self._counted = totals
            usage = Usage(
                input_tokens=prompt, output_tokens=output, cached_tokens=read, cache_write_tokens=written
            )
            self._observe(Event(Reply(usage=usage)))

    def _serve_tool(self, tool: Tool) -> sdk.SdkMcpTool[Any]:
        async def handle(arguments: dict[str, Any]) -> dict[str, Any]:
            call = ToolCall("", tool.name, arguments)
            try:
                value = await asyncio.to_thread(tool.run, arguments, Deadline(cancel=self._turn.over))
                result = ToolResult(call, value)
            except ToolError as error:
                result = ToolResult(call, error=str(error), crashed=isinstance(error, ToolCrashed))
            except Cancelled:
                return {"content": [{"type": "text", "text": "The turn ended."}], "is_error": True}
            self._returned[_signature(call)].append(result)
            return {"content": [{"type": "text", "text": result.text}], "is_error": result.error is not None}

        return sdk.SdkMcpTool(tool.name, tool.description, dict(tool.parameters), handle)


def _signature(call: ToolCall) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)


def _outcome(result: sdk.ResultMessage) -> TurnEnd:
    if result.subtype in _LIMITS:
        return TurnEnd(_LIMITS[result.subtype])
    if result.stop_reason in ANTHROPIC_STOPS:
        return TurnEnd(ANTHROPIC_STOPS[result.stop_reason], None if result.is_error else result.result)
    if not result.is_error:
        return TurnEnd("finished", result.result or "")
    cause = f"the Claude Agent SDK failed: {result.result or '; '.join(result.errors or [result.subtype])}"
    # A failed request that has no HTTP status never reached a server.
    unreachable = result.terminal_reason == "api_error" and result.api_error_status is None
    raise Unreachable(cause) if unreachable else ProviderError(cause)
