"""OpenAI's Chat Completions API, which Ollama, vLLM, llama.cpp and most gateways also speak."""

import json
import uuid
from typing import Any

import openai

from runner.models.messages import Message, Reply, ToolCall, ToolResult, UserMessage, read_call
from runner.models.providers.base import Connection, Request
from runner.models.providers.http import NO_KEY, HttpProvider
from runner.models.providers.replies import openai_usage
from runner.records.trial import Stop

_STOPS: dict[str, Stop] = {"length": "token_limit", "content_filter": "refusal"}
# Servers that send these beside a reply expect to see them again.
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")


class OpenAIProvider(HttpProvider):
    path = "/chat/completions"

    def __init__(self, connection: Connection, url: str) -> None:
        super().__init__(
            connection, openai, openai.AsyncOpenAI, base_url=url, api_key=connection.key or NO_KEY
        )

    def write(self, request: Request) -> dict[str, Any]:
        system = [{"role": "system", "content": request.instructions}] if request.instructions.strip() else []
        messages = [*system, *map(_message, request.messages)]
        body = {**self.connection.options, "model": request.model, "messages": messages}
        # OpenAI's reasoning models refuse the old name, and Ollama knows no other.
        if self.connection.provider == "openai" and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if request.tools:
            functions = (
                {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
                for tool in request.tools
            )
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        return body

    def read(self, body: Any, request: Request) -> Reply:
        choice = body["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        if finish in ("error", "abort"):
            raise ValueError(f"the server gave up part way, with finish_reason {finish}")
        tokens = (choice.get("logprobs") or {}).get("content") or []
        # vLLM lists the ids; llama.cpp puts each beside its log-probability.
        ids = choice.get("token_ids") or [token["id"] for token in tokens if "id" in token]
        logprobs = [token.get("logprob") for token in tokens]
        return Reply(
            text=_text(message.get("content")) or _text(message.get("refusal")),
            calls=tuple(map(_call, message.get("tool_calls") or ())),
            stop="refusal" if message.get("refusal") else _STOPS.get(finish, "finished"),
            usage=openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens"),
            model=body.get("model") or request.model,
            reasoning=_text(message.get("reasoning_content") or message.get("reasoning")),
            prompt_token_ids=tuple(body.get("prompt_token_ids") or choice.get("prompt_token_ids") or ())
            or None,
            token_ids=tuple(ids) or None,
            logprobs=tuple(logprobs) if logprobs and None not in logprobs else None,
            original={key: message[key] for key in _REASONING_KEYS if message.get(key)},
        )


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return "" if content is None else str(content)


def _call(call: Any) -> ToolCall:
    function = call.get("function") or {}
    call_id = call.get("id") or f"call_{uuid.uuid4().hex[:12]}"
    return read_call(str(call_id), str(function.get("name") or "unnamed"), function.get("arguments"))


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call.id, "content": message.text}
    written = {"role": "assistant", "content": message.text, **(message.original or {})}
    if message.calls:
        written["content"] = message.text or None
        # Malformed arguments go back as `{}`: many servers parse the history and would refuse them.
        written["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for call in message.calls
        ]
    return written
