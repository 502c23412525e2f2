"""What pydantic-ai's OpenAI models need in order to work with any compatible server."""

import json
from typing import Any

from openai.resources.chat import AsyncCompletions
from openai.types import chat
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.openrouter import OpenRouterModel

# Servers that send these beside a reply expect to see them again, even when they are empty.
_RETURNED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


class CompatibleChatModel(OpenAIChatModel):
    """Takes replies that lack some of OpenAI's fields, keeps token ids, and sends replies back unchanged."""

    def _process_response(self, response: Any, **flags: Any) -> ModelResponse:
        body = response.to_dict(warnings=False)
        choice = body["choices"][0]
        message = choice["message"]
        # The library would insist on more of each token than servers send.
        tokens = (choice.pop("logprobs", None) or {}).get("content") or []
        details = {
            "prompt_token_ids": body.pop("prompt_token_ids", None) or choice.pop("prompt_token_ids", None),
            # vLLM lists the ids; llama.cpp puts each beside its log-probability.
            "token_ids": choice.pop("token_ids", None) or [token["id"] for token in tokens if "id" in token],
            "logprobs": tokens,
            "returned": {name: message[name] for name in _RETURNED if message.get(name) is not None},
        }
        whole = chat.ChatCompletion.construct(**_filled_in(body, self.model_name))
        read = super()._process_response(whole, **flags)
        read.provider_details = (read.provider_details or {}) | details
        return read

    def _map_model_response(self, message: ModelResponse) -> Any:
        # An empty reply stays in the history, since chat templates want the roles to alternate.
        written = super()._map_model_response(message) or {"role": "assistant", "content": ""}
        return {**written, **(message.provider_details or {}).get("returned", {})}


class CompatibleOpenRouterModel(CompatibleChatModel, OpenRouterModel):
    """The same, with OpenRouter's marks for prompt caching."""


class CompatibleResponsesModel(OpenAIResponsesModel):
    """Takes text that comes with no list of annotations."""

    def _map_output_message(self, item: Any, *others: Any) -> Any:
        for part in item.content:
            part.annotations = getattr(part, "annotations", None) or []
        return super()._map_output_message(item, *others)


class QuickCompletions(AsyncCompletions):
    """Sends the history as it is. The SDK's walk over its types is most of a long conversation's cost."""

    async def create(self, *, messages: Any, extra_body: Any = None, **fields: Any) -> Any:
        return await super().create(
            messages=[], extra_body={**(extra_body or {}), "messages": messages}, **fields
        )


def _filled_in(body: dict[str, Any], model: str) -> dict[str, Any]:
    """A reply's first choice, with a stand-in for each field that the library requires and we do not use."""
    choice = body["choices"][0]
    calls = list(map(_filled_in_call, choice["message"].get("tool_calls") or ()))
    message = {**choice["message"], "role": "assistant", "tool_calls": calls}
    usage = body.get("usage") or {}
    counts = {name: usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    return {
        "id": str(body.get("id") or ""),
        "object": "chat.completion",
        "created": 0,
        "model": body.get("model") or model,
        "provider": body.get("provider") or "",
        "choices": [{**choice, "index": 0, "message": message}],
        "usage": usage | counts,
    }


def _filled_in_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments)
    function = {"name": str(function.get("name") or "unnamed"), "arguments": arguments}
    return {**call, "id": str(call.get("id") or ""), "type": "function", "function": function}
