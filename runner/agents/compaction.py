"""Shortening a long conversation: the model summarises its older turns, and carries on from the summary."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runner.models.failures import ContextFull
from runner.models.messages import Message, Reply, ToolResult, UserMessage

# A conversation is compacted when it fills this share of the context, which leaves room for a reply.
NEARLY_FULL = 0.8
# Low, so that text which the server has not yet counted is seldom underestimated.
CHARACTERS_PER_TOKEN = 3
# A server that cannot take this many characters cannot be worked with.
SHORTEST = 500

INSTRUCTIONS = "You write the notes from which an agent will carry on with a task. Do not do the task."
REQUEST = (
    "Summarise the work above, for an agent that will see only the task and your summary. Keep what was "
    "asked, what has been done and learnt, exact paths, names and values, what failed, and what is left."
)


@dataclass(frozen=True)
class Compaction:
    """What took the place of a conversation's messages."""

    text: str


def nearly_full(messages: Sequence[Message], context_tokens: int | None) -> bool:
    """Whether the server's last count, with an estimate for what has been added since, nears the limit."""
    added = 0
    for message in reversed(messages if context_tokens else ()):
        if isinstance(message, Reply) and message.usage:
            tokens = message.usage.input_tokens + message.usage.output_tokens + added / CHARACTERS_PER_TOKEN
            return tokens > NEARLY_FULL * (context_tokens or 0)
        added += len(_as_text(message))
    return False


def compact(task: str, messages: Sequence[Message], ask: Callable[[str], str]) -> Compaction:
    """One message with the task, a summary that `ask` gets of the model, and the latest turns as they were.

    It is all plain text, since providers tie signed thinking and tool calls to the history that led to them.
    Raises ContextFull if the server takes no request for a summary, however short.
    """
    entries = [_as_text(message) for message in messages]
    room = sum(map(len, entries))
    while True:
        latest = _latest(entries, room // 5)
        older = _shortened(entries[: len(entries) - len(latest)], room)
        try:
            summary = ask(f"{older}\n\n{REQUEST}").strip()
            break
        except ContextFull:
            if (room := room // 2) < SHORTEST:
                raise
    parts = [
        task,
        "You have already begun. To save context, your earlier work has been replaced by this summary:",
        # With no summary, a part of the work itself is better than nothing.
        _cut(summary or older, max(room // 3, 4 * SHORTEST)),
        *(["Your latest turns were:", *latest] if latest else []),
        "Carry on from there.",
    ]
    return Compaction("\n\n".join(parts))


def _as_text(message: Message) -> str:
    if isinstance(message, UserMessage):
        return f"[user]\n{message.text}"
    if isinstance(message, ToolResult):
        return f"[result of {message.call.name}]\n{message.text}"
    calls = [f"called {call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in message.calls]
    return "\n".join(filter(None, ["[agent]", message.text, *calls]))


def _latest(entries: Sequence[str], room: int) -> Sequence[str]:
    """As many of the last entries as fit whole."""
    start = len(entries)
    while start and (room := room - len(entries[start - 1])) >= 0:
        start -= 1
    return entries[start:]


def _shortened(entries: Sequence[str], room: int) -> str:
    """The entries in about `room` characters. The longest are cut first, and the middle ones dropped last."""
    longest = room
    while longest > SHORTEST and sum(min(len(entry), longest) for entry in entries) > room:
        longest = longest * 3 // 4
    return _cut("\n\n".join(_cut(entry, longest) for entry in entries), room)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out here]\n{text[-(most // 2) :]}"
