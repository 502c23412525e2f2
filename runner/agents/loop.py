"""The tool loop: ask the model, run its calls, repeat. It knows nothing of test cases or sandboxes."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from runner.agents import compaction
from runner.common.deadline import Deadline, OutOfTime
from runner.common.text import without_thinking
from runner.models.downtime import Downtime
from runner.models.failures import ContentRefused, ContextFull
from runner.models.messages import UNFINISHED, Message, Reply, ToolCall, ToolResult, UserMessage
from runner.models.providers.base import Provider, Request, ToolSpec
from runner.records.trial import Stop

# The name and arguments are those of Claude's own delegation tool, so one assertion fits both routes.
DELEGATE = "Agent"
# What the model is told after a reply that cannot end its turn.
AFTER_EMPTY = "Your reply was empty. Go on with the task, or say that it is done."
AFTER_CUT = "Your reply was cut off at the token limit. Go on from where it stopped."
AFTER_CUT_CALL = (
    "Your reply was cut off at the token limit, so its calls were not run. Go on in smaller steps."
)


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
    # How many times in a row it is asked to go on after a reply that is empty or cut off.
    go_on_limit: int = 0
    # Whether a conversation is summarised when it passes the context, or nears `context_tokens`.
    compact: bool = False
    context_tokens: int | None = None


@dataclass(frozen=True)
class Event:
    """A message that has just joined a conversation, or the compaction that has replaced them all."""

    message: Message | compaction.Compaction
    # For a subagent's message: its name, and the parent's call that started it.
    subagent: str | None = None
    parent_call: ToolCall | None = None


@dataclass(frozen=True)
class TurnEnd:
    """How one call of `Conversation.send` ended."""

    stop: Stop
    # The last reply. None when the loop stopped for a reason of its own.
    text: str | None = None
    # What the provider did, if that ended the turn: it rejected a request, or lost over half of the time.
    cause: str | None = None


@dataclass(frozen=True)
class _Limits:
    """What bounds one turn, and the turns of its subagents."""

    max_requests: int | None
    deadline: Deadline
    downtime: Downtime


class Conversation:
    """One agent's history. It stays valid however a turn ends, so `send` can always be called again."""

    def __init__(
        self, provider: Provider, agent: LoopAgent, observe: Callable[[Event], None] = lambda event: None
    ) -> None:
        self.provider = provider
        self.agent = agent
        self.observe = observe
        self.messages: list[Message] = []

    @property
    def _specs(self) -> list[ToolSpec]:
        subagents = self.agent.subagents
        return [*self.agent.tools, *([_delegation(subagents)] if subagents else [])]

    def send(
        self, text: str, *, max_requests: int | None = None, deadline: Deadline | None = None
    ) -> TurnEnd:
        """Run one turn. Each delegation may make `max_requests` requests of its own.

        Raises `ProviderError` or `Cancelled`, and whatever a tool or the observer raises.
        """
        deadline = deadline or Deadline()
        limits = _Limits(max_requests, deadline, Downtime(deadline.seconds_left))
        try:
            return self._turn(text, limits)
        except OutOfTime:
            return TurnEnd("timeout", cause=limits.downtime.outage())
        except OverBudget:
            return TurnEnd("budget")

    def _turn(self, text: str, limits: _Limits) -> TurnEnd:
        self._add(UserMessage(text))
        asked_to_go_on, said = 0, ""
        numbers = itertools.count(1) if limits.max_requests is None else range(1, limits.max_requests + 1)
        for number in numbers:
            try:
                reply = self._next_reply(text, limits)
            except (ContextFull, ContentRefused) as error:
                return TurnEnd("context" if isinstance(error, ContextFull) else "refusal", cause=str(error))
            self._answer(reply, limits)
            if reply.calls and reply.stop == "finished":
                asked_to_go_on, said = 0, ""
                continue
            said += reply.text
            reminder = reminder_after(reply)
            if not reminder or asked_to_go_on == self.agent.go_on_limit or number == limits.max_requests:
                return TurnEnd(reply.stop, said)
            asked_to_go_on += 1
            said = "" if reply.calls else said
            self._add(UserMessage(reminder))
        return TurnEnd("turns")

    def _next_reply(self, task: str, limits: _Limits) -> Reply:
        """Ask the model, compacting at most once on the way."""
        agent = self.agent
        if not (agent.compact and compaction.nearly_full(self.messages, agent.context_tokens)):
            try:
                return self._ask(agent.instructions, self.messages, self._specs, limits)
            except ContextFull:
                if not (agent.compact and any(isinstance(message, Reply) for message in self.messages)):
                    raise
        compacted = compaction.compact(task, self.messages, lambda text: self._summary(text, limits))
        self.messages = [UserMessage(compacted.text)]
        self.observe(Event(compacted))
        return self._ask(agent.instructions, self.messages, self._specs, limits)

    def _summary(self, text: str, limits: _Limits) -> str:
        reply = self._ask(compaction.INSTRUCTIONS, [UserMessage(text)], (), limits)
        self.observe(Event(UserMessage(compaction.REQUEST)))
        self.observe(Event(reply))
        return without_thinking(reply.text)

    def _ask(
        self, instructions: str, messages: Sequence[Message], tools: Sequence[ToolSpec], limits: _Limits
    ) -> Reply:
        limits.deadline.check()
        request = Request(self.agent.model, instructions, tuple(messages), tools, downtime=limits.downtime)
        return self.provider.complete(request, limits.deadline)

    def _answer(self, reply: Reply, limits: _Limits) -> None:
        """Add the reply and one result for each of its calls, whatever happens."""
        waiting = list(reply.calls)
        try:
            self._add(reply)
            # The calls of a reply that was cut off may be cut off too, so they are not run.
            while waiting and reply.stop == "finished":
                limits.deadline.check()
                result = self._call(waiting[0], limits)
                del waiting[0]
                self._add(result)
        finally:
            closed = [ToolResult(call, error=UNFINISHED) for call in waiting]
            self.messages.extend(closed)
            for result in closed:
                with suppress(OverBudget):  # The turn is already ending.
                    self.observe(Event(result))

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.observe(Event(message))

    def _call(self, call: ToolCall, limits: _Limits) -> ToolResult:
        started = time.monotonic()
        try:
            if call.malformed is not None:
                raise ToolError(f"the arguments are not a valid JSON object: {call.malformed[:500]}")
            if call.name == DELEGATE and self.agent.subagents:
                value = self._delegate(call, limits)
            elif tool := next((tool for tool in self.agent.tools if tool.name == call.name), None):
                value = tool.run(call.arguments, limits.deadline)
            else:
                known = ", ".join(spec.name for spec in self._specs) or "none"
                raise ToolError(f"unknown tool {call.name!r}. The tools are: {known}")
        except ToolError as error:
            return ToolResult(
                call, None, str(error), time.monotonic() - started, isinstance(error, ToolCrashed)
            )
        return ToolResult(call, value, seconds=time.monotonic() - started)

    def _delegate(self, call: ToolCall, limits: _Limits) -> str:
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
        outcome = child._turn(prompt, limits)
        if outcome.stop != "finished":
            said = outcome.text or outcome.cause or ""
            raise ToolError(f"the subagent stopped early ({outcome.stop}). {said}".strip())
        return outcome.text or ""


def reminder_after(reply: Reply) -> str | None:
    """What to tell the model if its reply is cut off or empty."""
    if reply.stop == "token_limit":
        return AFTER_CUT_CALL if reply.calls else AFTER_CUT
    return AFTER_EMPTY if reply.stop == "finished" and not without_thinking(reply.text).strip() else None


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
