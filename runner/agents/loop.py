"""The tool loop: ask the model, run its calls, repeat. It knows nothing of test cases or sandboxes."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runner.common.deadline import Deadline, OutOfTime
from runner.models.failures import ContextFull
from runner.models.messages import UNFINISHED, Message, Reply, ToolCall, ToolResult, UserMessage
from runner.models.providers.base import Provider, Request, ToolSpec
from runner.records.trial import Stop

# The name and arguments are those of Claude's own delegation tool, so one assertion fits both routes.
DELEGATE = "Agent"


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong. Any other exception ends `send`."""


class ToolCrashed(ToolError):
    """The tool itself failed, as opposed to being called wrongly."""


class OverBudget(Exception):
    """Raised by an observer to end the turn with the stop `budget`."""


@dataclass(frozen=True)
class Tool(ToolSpec):
    # Returns what JSON can hold. It runs on the loop's thread and must itself keep to the deadline.
    run: Callable[[dict[str, Any], Deadline], Any]


@dataclass(frozen=True)
class LoopAgent:
    """What the loop needs to run an agent: a model, its instructions, its tools and its subagents."""

    model: str
    instructions: str
    tools: Sequence[Tool] = ()
    subagents: Mapping[str, "LoopAgent"] = field(default_factory=dict)
    # What a parent is told about this agent.
    description: str = ""


@dataclass(frozen=True)
class Event:
    """A message that has just joined a conversation."""

    message: Message
    # For a subagent's message: its name, and the parent's call that started it.
    subagent: str | None = None
    parent_call: ToolCall | None = None


@dataclass(frozen=True)
class TurnEnd:
    """How one call of `Conversation.send` ended."""

    stop: Stop
    # The last reply. None when the loop stopped for a reason of its own.
    text: str | None = None


class Conversation:
    """One agent's history. It stays valid however a turn ends, so `send` can always be called again."""

    def __init__(
        self, provider: Provider, agent: LoopAgent, observe: Callable[[Event], None] = lambda event: None
    ) -> None:
        self.provider = provider
        self.agent = agent
        self.observe = observe
        self.messages: list[Message] = []
        self._tools = {tool.name: tool for tool in agent.tools}
        self._specs = [*agent.tools, *([_delegation(agent.subagents)] if agent.subagents else [])]

    def send(
        self, text: str, *, max_requests: int | None = None, deadline: Deadline | None = None
    ) -> TurnEnd:
        """Run one turn. Each delegation may make `max_requests` requests of its own.

        Raises `ProviderError` or `Cancelled`, and whatever a tool or the observer raises.
        """
        try:
            return self._turn(text, max_requests, deadline or Deadline())
        except OutOfTime:
            return TurnEnd("timeout")
        except OverBudget:
            return TurnEnd("budget")

    def _turn(self, text: str, max_requests: int | None, deadline: Deadline) -> TurnEnd:
        self._add(UserMessage(text))
        for _ in itertools.count() if max_requests is None else range(max_requests):
            deadline.check()
            request = Request(self.agent.model, self.agent.instructions, tuple(self.messages), self._specs)
            try:
                reply = self.provider.complete(request, deadline)
            except ContextFull:
                return TurnEnd("context")
            self._answer(reply, max_requests, deadline)
            if reply.stop != "finished" or not reply.calls:
                return TurnEnd(reply.stop, reply.text)
        return TurnEnd("turns")

    def _answer(self, reply: Reply, max_requests: int | None, deadline: Deadline) -> None:
        """Add the reply and one result for each of its calls, whatever happens."""
        waiting = list(reply.calls)
        try:
            self._add(reply)
            # The calls of a reply that was cut off may be cut off too, so they are not run.
            while waiting and reply.stop == "finished":
                deadline.check()
                result = self._call(waiting[0], max_requests, deadline)
                del waiting[0]
                self._add(result)
        finally:
            closed = [ToolResult(call, error=UNFINISHED) for call in waiting]
            self.messages.extend(closed)
            for result in closed:
                try:
                    self.observe(Event(result))
                except OverBudget:
                    continue  # The turn is already ending.

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.observe(Event(message))

    def _call(self, call: ToolCall, max_requests: int | None, deadline: Deadline) -> ToolResult:
        started = time.monotonic()
        try:
            if call.malformed is not None:
                raise ToolError(f"the arguments are not a valid JSON object: {call.malformed[:500]}")
            if call.name == DELEGATE and self.agent.subagents:
                value = self._delegate(call, max_requests, deadline)
            elif call.name in self._tools:
                value = self._tools[call.name].run(call.arguments, deadline)
            else:
                known = ", ".join(spec.name for spec in self._specs) or "none"
                raise ToolError(f"unknown tool {call.name!r}. The tools are: {known}")
        except ToolError as error:
            return ToolResult(
                call, None, str(error), time.monotonic() - started, isinstance(error, ToolCrashed)
            )
        return ToolResult(call, value, seconds=time.monotonic() - started)

    def _delegate(self, call: ToolCall, max_requests: int | None, deadline: Deadline) -> str:
        name, prompt = call.arguments.get("subagent_type"), call.arguments.get("prompt")
        if not isinstance(name, str) or name not in self.agent.subagents:
            raise ToolError(f"subagent_type must be one of {', '.join(self.agent.subagents)}")
        if not isinstance(prompt, str) or not prompt.strip():
            raise ToolError("prompt must be text that says what the subagent is to do")
        child = Conversation(
            self.provider,
            self.agent.subagents[name],
            lambda event: self.observe(Event(event.message, name, call)),
        )
        outcome = child._turn(prompt, max_requests, deadline)
        if outcome.stop != "finished":
            raise ToolError(f"the subagent stopped early ({outcome.stop}). {outcome.text or ''}".strip())
        return outcome.text or ""


def _delegation(subagents: Mapping[str, LoopAgent]) -> ToolSpec:
    listing = "\n".join(f"- {name}: {agent.description}" for name, agent in subagents.items())
    return ToolSpec(
        DELEGATE,
        f"Hand a task to a subagent and get its answer. It sees only your prompt. The subagents:\n{listing}",
        {
            "type": "object",
            "properties": {
                "subagent_type": {"type": "string", "enum": list(subagents)},
                "prompt": {"type": "string", "description": "The task, with every fact that it needs."},
            },
            "required": ["subagent_type", "prompt"],
        },
    )
