"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any

import anthropic

from runner.models.messages import Message, Reply, ToolResult, UserMessage
from runner.models.providers.base import Connection, Request
from runner.models.providers.http import NO_KEY, HttpProvider
from runner.models.providers.replies import anthropic_reply

_CACHED = {"cache_control": {"type": "ephemeral"}}


class AnthropicProvider(HttpProvider):
    path = "/v1/messages"

    def __init__(self, connection: Connection, url: str) -> None:
        credential = {"auth_token" if connection.bearer else "api_key": connection.key or NO_KEY}
        super().__init__(connection, anthropic, anthropic.AsyncAnthropic, base_url=url, **credential)

    def write(self, request: Request) -> dict[str, Any]:
        options, caching = self.connection.options, self.connection.prompt_caching
        messages = _messages(request)
        if caching and messages:
            messages[-1]["content"][-1] = {**messages[-1]["content"][-1], **_CACHED}
        # Thinking is paid for out of max_tokens, which must be the larger of the two.
        thinking = options.get("thinking")
        budget = thinking.get("budget_tokens", 0) if isinstance(thinking, Mapping) else 0
        most = self.connection.answer_tokens + budget
        body = {"max_tokens": most, **options, "model": request.model, "messages": messages}
        if request.instructions.strip():
            cached = [{"type": "text", "text": request.instructions, **_CACHED}]
            body["system"] = cached if caching else request.instructions
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": dict(tool.parameters)}
                for tool in request.tools
            ]
        return body

    def read(self, body: Any, request: Request) -> Reply:
        return anthropic_reply({**body, "model": body.get("model") or request.model})


def _messages(request: Request) -> list[dict[str, Any]]:
    """Neighbours of one role are joined: the results of parallel calls must arrive in one message."""
    messages: list[dict[str, Any]] = []
    for message in request.messages:
        role = "assistant" if isinstance(message, Reply) else "user"
        blocks = _blocks(message)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    return messages


def _blocks(message: Message) -> list[dict[str, Any]]:
    if isinstance(message, UserMessage):
        return [{"type": "text", "text": message.text if message.text.strip() else "(empty)"}]
    if isinstance(message, ToolResult):
        block = {"type": "tool_result", "tool_use_id": message.call.id, "is_error": message.error is not None}
        return [{**block, "content": message.text} if message.text.strip() else block]
    # The API sends empty replies and blank text blocks, but refuses to take them back.
    if not message.text.strip() and not message.calls:
        return []
    blocks = message.original or [
        {"type": "text", "text": message.text},
        *({"type": "tool_use", "id": call.id, "name": call.name} for call in message.calls),
    ]
    arguments = iter(call.arguments for call in message.calls)
    return [
        {**block, "input": next(arguments)} if block["type"] == "tool_use" else block
        for block in blocks
        if block["type"] != "text" or block["text"].strip()
    ]
