"""What a conversation is made of, in no vendor's format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.records.trial import Stop, Usage

# The error of a call that has no result of its own.
UNFINISHED = "the turn ended before this call finished"


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]
    # What the model sent, when that was not a JSON object. `arguments` is then empty.
    malformed: str | None = None


@dataclass(frozen=True)
class UserMessage:
    text: str


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "finished"
    usage: Usage | None = None
    model: str = ""
    reasoning: str = ""
    prompt_token_ids: tuple[int, ...] | None = None
    token_ids: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    # What only the provider understands and must be given back, such as signed thinking blocks.
    original: Any = None


@dataclass(frozen=True)
class ToolResult:
    call: ToolCall
    # Anything that JSON can hold.
    value: Any = None
    error: str | None = None
    seconds: float = 0.0
    # Whether the error is a fault of the tool's own, rather than of the call.
    crashed: bool = False

    @property
    def text(self) -> str:
        """What the model is shown."""
        if self.error is not None:
            return f"Error: {self.error}"
        return self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False)


Message = UserMessage | Reply | ToolResult


def read_call(call_id: str, name: str, arguments: object) -> ToolCall:
    """A call from arguments as servers send them: a mapping, JSON text or nothing."""
    parsed = arguments
    if arguments is None or isinstance(arguments, str):
        try:
            parsed = json.loads((arguments or "").strip() or "{}")
        except (ValueError, RecursionError):
            parsed = None
    if isinstance(parsed, Mapping) and _is_plain_json(parsed):
        return ToolCall(call_id, name, dict(parsed))
    return ToolCall(call_id, name, {}, arguments if isinstance(arguments, str) else json.dumps(arguments))


def _is_plain_json(value: object, levels: int = 64) -> bool:
    """Python reads NaN and any depth, but no server or report would take them back."""
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return levels > 0 and all(_is_plain_json(child, levels - 1) for child in children)
    return not isinstance(value, float) or value - value == 0
