"""Our messages as pydantic-ai's, and its responses as our replies."""

import json
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from runner.models.messages import Reply, ToolResult, UserMessage, read_call
from runner.models.providers.base import Request
from runner.records.trial import Stop, Usage

_STOPS: dict[str | None, Stop] = {"length": "token_limit", "content_filter": "refusal"}


def write_history(request: Request) -> list[ai.ModelMessage]:
    """What is said between two replies is one message: the results of parallel calls must come together."""
    history: list[ai.ModelMessage] = []
    said: list[ai.ModelRequestPart] = []
    if request.instructions.strip():
        said.append(ai.SystemPromptPart(sendable(request.instructions)))
    for message in request.messages:
        if isinstance(message, Reply):
            history += [ai.ModelRequest(said)] if said else []
            history.append(message.original or _response(message))
            said = []
        else:
            said.append(_part(message))
    return [*history, ai.ModelRequest(said)] if said else history


def write_tools(request: Request) -> ModelRequestParameters:
    # Strict mode would rewrite the schemas, and make optional arguments required.
    tools = [
        ToolDefinition(
            name=tool.name,
            description=sendable(tool.description),
            parameters_json_schema=dict(tool.parameters),
            strict=False,
        )
        for tool in request.tools
    ]
    return ModelRequestParameters(function_tools=tools)


def _part(message: UserMessage | ToolResult) -> ai.ModelRequestPart:
    if isinstance(message, UserMessage):
        return ai.UserPromptPart(sendable(message.text))
    return ai.ToolReturnPart(sendable(message.call.name), sendable(message.text), message.call.id)


def _response(reply: Reply) -> ai.ModelResponse:
    """For a reply that no provider sent."""
    text = [ai.TextPart(sendable(reply.text))] if reply.text.strip() else []
    calls = [ai.ToolCallPart(sendable(call.name), sendable(call.arguments), call.id) for call in reply.calls]
    return ai.ModelResponse([*text, *calls])


def read_reply(response: ai.ModelResponse, model: str) -> Reply:
    details, counted = dict(response.provider_details or {}), response.usage
    # Taken out of what goes back, where they would only take room.
    prompt_ids, ids = details.pop("prompt_token_ids", None), details.pop("token_ids", None)
    texts = [part for part in response.parts if isinstance(part, ai.TextPart)]
    tokens = details.pop("logprobs", None) or [
        token for part in texts for token in (part.provider_details or {}).get("logprobs") or ()
    ]
    logprobs = [token.get("logprob") for token in tokens if isinstance(token, dict)]
    full = details.get("finish_reason") == "model_context_window_exceeded"
    usage = Usage(
        input_tokens=counted.input_tokens,
        output_tokens=counted.output_tokens,
        cached_tokens=counted.cache_read_tokens,
        cache_write_tokens=counted.cache_write_tokens,
    )
    # Anthropic sends blank text blocks, but refuses to take them back.
    kept = [part for part in response.parts if not isinstance(part, ai.TextPart) or part.content.strip()]
    return Reply(
        text="".join(part.content for part in texts) or details.get("refusal") or "",
        calls=tuple(read_call(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls),
        stop="context" if full else _STOPS.get(response.finish_reason, "finished"),
        usage=usage if counted.input_tokens or counted.output_tokens else None,
        model=response.model_name or model,
        reasoning=response.thinking or "",
        prompt_token_ids=tuple(prompt_ids) if prompt_ids else None,
        token_ids=tuple(ids) if ids else None,
        logprobs=tuple(map(float, logprobs)) if logprobs and None not in logprobs else None,  # type: ignore[arg-type]
        original=replace(response, parts=list(map(_returnable, kept)), provider_details=sendable(details)),
    )


def _returnable(part: ai.ModelResponsePart) -> ai.ModelResponsePart:
    """A part as a server will take it back. Many parse the history, so malformed arguments go as `{}`."""
    if isinstance(part, ai.ToolCallPart):
        arguments = sendable(read_call("", "", part.args).arguments)
        return replace(
            part, tool_name=sendable(part.tool_name), args=json.dumps(arguments, ensure_ascii=False)
        )
    if isinstance(part, ai.TextPart | ai.ThinkingPart):
        return replace(part, content=sendable(part.content))
    return part


def sendable(value: Any) -> Any:
    """The value with no half of an emoji, which a model or a tool can produce and UTF-8 cannot hold."""
    if isinstance(value, dict):
        return {sendable(name): sendable(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(sendable, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
