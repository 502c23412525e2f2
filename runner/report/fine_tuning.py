"""Trajectories as the conversations that chat templates and fine-tuning tools read."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from runner.common import limits
from runner.common.files import read_text
from runner.records.frames import flag_kinds
from runner.records.trajectory import FILE_NAME, AtifStep, Trajectory, parse_trajectory
from runner.records.trial import TrialResult, step_folder

Json = dict[str, Any]
TOKEN_FIELDS = {"prompt_token_ids", "completion_token_ids", "logprobs"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass
class _Chat:
    """One context of a model: all that it saw, and what it replied."""

    step: str
    tools: list[Json]
    messages: list[Json] = field(default_factory=list)
    # For each reply that has any, in order.
    tokens: list[Json] = field(default_factory=list)

    def after(self, messages: list[Json]) -> "_Chat":
        """The next context, which does not begin with this one."""
        return _Chat(self.step, self.tools, messages)


def training_rows(trial: TrialResult, *, text_arguments: bool = False) -> list[Json]:
    """A row for each context in which the trial's model replied. Raises InputError for a damaged file."""
    assert trial.dir
    chats: list[_Chat] = []
    for step in trial.steps:
        path = step_folder(trial.dir, step.name, len(trial.steps)) / "agent" / FILE_NAME
        if not path.is_file() or path.is_symlink():
            continue
        trajectory = parse_trajectory(read_text(path, limits.ARTIFACT_BYTES).encode(), str(path))
        tools = trajectory.agent.get("tool_definitions")
        first = _Chat(step.name, tools if isinstance(tools, list) else [])
        if chats and any(one.is_copied_context for one in trajectory.steps):
            # It goes on with the conversation of the step before.
            first = chats.pop()
            first.step = step.name
            trajectory.steps = [one for one in trajectory.steps if not one.is_copied_context]
        recorded = any(one.seen_messages is not None for one in trajectory.steps)
        chats += (_as_recorded if recorded else _from_steps)(trajectory, first)
    replied = (chat for chat in chats if any(one.get("role") == "assistant" for one in chat.messages))
    return [_row(trial, chat, text_arguments) for chat in replied]


def _from_steps(trajectory: Trajectory, chat: _Chat) -> Iterator[_Chat]:
    for step in trajectory.steps:
        messages = chat.messages
        if step.source == "agent":
            _add_reply(chat, step)
        elif isinstance(step.extra, dict) and "context_management" in step.extra and step.observation:
            yield chat
            summary = [{"role": "user", "content": result.text} for result in step.observation.results]
            chat = chat.after([*(one for one in messages if one["role"] == "system"), *summary])
        else:
            # Most templates take a system message only at the start.
            role = "system" if step.source == "system" and not messages else "user"
            messages.append({"role": role, "content": step.text})
    yield chat


def _add_reply(chat: _Chat, step: AtifStep) -> None:
    messages = chat.messages
    # A class records its model's text, and then makes the call that the text asked for.
    if step.text or step.metrics or not messages or messages[-1]["role"] != "assistant":
        messages.append(_reply(chat, step))
    reply = messages[-1]
    for call, results in step.exchanges():
        text = "\n".join(result.text for result in results)
        if call is None:
            messages.append({"role": "user", "content": text})
            continue
        function = {"name": call.function_name, "arguments": call.arguments}
        reply.setdefault("tool_calls", []).append(
            {"id": call.tool_call_id, "type": "function", "function": function}
        )
        if results:
            answers = {"tool_call_id": call.tool_call_id, "name": call.function_name}
            messages.append({"role": "tool", **answers, "content": text})


def _as_recorded(trajectory: Trajectory, chat: _Chat) -> Iterator[_Chat]:
    """From the messages that the caller said its model saw, whatever was done in the sandbox meanwhile."""
    seen: list[Json] = []
    for step in trajectory.steps:
        if (given := step.seen_messages) is None:
            continue
        kept, new = given
        # Unless what follows is the model's last reply, that reply is in this context alone.
        if seen and (kept < len(seen) or not new or new[0].get("role") != "assistant"):
            yield chat
            chat = chat.after([])
        seen = [*seen[:kept], *new]
        reply = _reply(chat, step)
        chat.messages = [*seen, reply] if step.text else seen
    yield chat


def _reply(chat: _Chat, step: AtifStep) -> Json:
    if step.metrics and (tokens := step.metrics.model_dump(include=TOKEN_FIELDS, exclude_none=True)):
        chat.tokens.append(tokens)
    reasoning = {"reasoning_content": step.reasoning_content} if step.reasoning_content else {}
    return {"role": "assistant", "content": step.text, **reasoning}


def _row(trial: TrialResult, chat: _Chat, text_arguments: bool) -> Json:
    functions = [
        call["function"]
        for message in chat.messages
        if isinstance(message.get("tool_calls"), list)
        for call in message["tool_calls"]
        if isinstance(call, dict) and isinstance(call.get("function"), dict)
    ]
    for function in functions:
        function["arguments"] = _parsed(function.get("arguments"))
    tools = chat.tools or _inferred_tools(functions)
    for function in functions if text_arguments else ():
        if not isinstance(function["arguments"], str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return {
        "messages": chat.messages,
        "tools": tools,
        "task": trial.task,
        "seed": trial.seed,
        "step": chat.step,
        "agent": trial.agent,
        "score": trial.score,
        "flags": sorted(flag_kinds(trial)),
        "trial": trial.dir and trial.dir.name,
        **({"tokens": chat.tokens} if chat.tokens else {}),
    }


def _parsed(arguments: object) -> object:
    """A caller may have recorded them as OpenAI's API has them, in text."""
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _inferred_tools(functions: Sequence[Json]) -> list[Json]:
    """For an agent that recorded no definitions: the tools that it called, with their arguments."""
    properties: dict[str, Json] = {}
    for function in functions:
        known, given = properties.setdefault(str(function.get("name")), {}), function["arguments"]
        for name, value in given.items() if isinstance(given, dict) else ():
            known.setdefault(name, {"type": _TYPES.get(type(value), "null")})
    definitions = (
        {"name": name, "description": "", "parameters": {"type": "object", "properties": known}}
        for name, known in properties.items()
    )
    return [{"type": "function", "function": definition} for definition in definitions]
