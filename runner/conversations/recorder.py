"""Turning one turn's events into the calls and token counts of a report."""

import json
from collections.abc import Collection

from runner.agents.loop import Event
from runner.agents.tools.functions import DOCUMENT
from runner.models.messages import UNFINISHED, Reply, ToolCall, ToolResult
from runner.records.test_report import TokenUsage, ToolInvocation
from runner.records.trial import Usage, total_usage


class Recorder:
    def __init__(self, document_tools: Collection[str], cache_is_apart: bool) -> None:
        self._document_tools = document_tools
        # Anthropic counts cached tokens beside the prompt's, and OpenAI among them. Reports do as each does.
        self._cache_is_apart = cache_is_apart
        self._calls: list[tuple[ToolCall, str | None]] = []
        # By identity, since some servers give every call the same id.
        self._results: dict[int, ToolResult] = {}
        self._usage: Usage | None = None

    def observe(self, event: Event) -> None:
        message = event.message
        if isinstance(message, Reply):
            self._calls += [(call, event.subagent) for call in message.calls]
            self._usage = total_usage([self._usage, message.usage])
        elif isinstance(message, ToolResult):
            self._results[id(message.call)] = message

    def invocations(self) -> list[ToolInvocation]:
        return [self._invocation(call, agent) for call, agent in self._calls]

    def crashes(self) -> list[ToolResult]:
        """The last crash of each tool that did not work again afterwards."""
        last = {
            result.call.name: result
            for result in self._results.values()
            if result.crashed or not result.error
        }
        return [result for result in last.values() if result.crashed]

    def usage(self) -> TokenUsage | None:
        usage = self._usage
        if usage is None:
            return None
        cached = usage.cached_tokens + usage.cache_write_tokens
        return TokenUsage(
            prompt_tokens=usage.input_tokens - (cached if self._cache_is_apart else 0),
            completion_tokens=usage.output_tokens,
            total_tokens=usage.input_tokens + usage.output_tokens,
            cache_creation_tokens=usage.cache_write_tokens,
            cache_read_tokens=usage.cached_tokens,
        )

    def _invocation(self, call: ToolCall, agent: str | None) -> ToolInvocation:
        result = self._results.get(id(call)) or ToolResult(call, error=UNFINISHED)
        hidden = DOCUMENT if call.name in self._document_tools else None
        return ToolInvocation(
            name=call.name,
            args={key: value for key, value in call.arguments.items() if key != hidden},
            result=result.value,
            bytes=0 if result.error else len(json.dumps(result.value)),
            duration_ms=round(result.seconds * 1000),
            error=result.error,
            agent=agent,
        )
