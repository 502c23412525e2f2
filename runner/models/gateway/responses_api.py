"""OpenAI's Responses API, as the gateway sees it."""

import json
from collections.abc import Sequence

from runner.models.gateway.content import objects_in, since_last_reply, text_of, web_refusal
from runner.models.gateway.replies import openai_usage
from runner.models.gateway.wire_format import Json, ModelInput, WireFormat
from runner.models.messages import Reply, ToolCall, read_call
from runner.records.trial import Stop

# Tools that the caller runs, or that only search the request. All others run at the provider.
_LOCAL_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search")
# They reach what is stored in the provider's account, or start work whose usage we would never see.
_STORED = ("previous_response_id", "conversation", "prompt", "background")
_STOPS: dict[str, Stop] = {"max_output_tokens": "token_limit", "content_filter": "refusal"}


def _why_refused(body: Json, web: bool) -> str | None:
    objects = list(objects_in(body, opaque=("parameters", "schema", "output_schema", "arguments")))
    if any(body.get(key) for key in _STORED) or any(
        found.get("file_id") or found.get("vector_store_ids") or found.get("type") == "item_reference"
        for found in objects
    ):
        return "what is stored in the provider's account is not the agent's"
    if web:
        return None
    tools = [tool["type"] for found in objects for tool in found.get("tools") or ()]
    urls = [found[key] for found in objects for key in ("image_url", "file_url") if found.get(key)]
    remote = [
        *(kind for kind in tools if kind not in _LOCAL_TOOLS),
        *("a URL to fetch" for url in urls if not str(url).startswith("data:")),
    ]
    return web_refusal(remote[0]) if remote else None


def _by_model(item: Json) -> bool:
    kind = item.get("type", "message")
    return bool(item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"))


def _new_inputs(body: Json) -> Sequence[ModelInput]:
    if isinstance(body["input"], str):
        return [ModelInput("user", body["input"])]
    found = []
    for item in since_last_reply(body["input"], _by_model):
        if item.get("type", "").endswith("_output"):
            output = item["output"] if "output" in item else json.dumps(item.get("tools"))
            found.append(ModelInput("result", text_of(output), str(item.get("call_id"))))
        elif "content" in item:
            from_user = item.get("role") not in ("system", "developer")
            found.append(ModelInput("user" if from_user else "system", text_of(item["content"])))
    return found


def _call(item: Json) -> ToolCall:
    call_id = str(item.get("call_id") or item.get("id"))
    name = item.get("name") or item["type"].removesuffix("_call")
    if "input" in item:
        return ToolCall(call_id, name, {"input": item["input"]})
    return read_call(call_id, name, item.get("arguments", item.get("action")))


class _ResponsesReader:
    def __init__(self) -> None:
        self.complete = False
        self.error: Json | None = None
        self._items: list[Json] = []
        self._response: Json = {}

    def feed(self, event: Json) -> None:
        response = event if event.get("object") == "response" else event.get("response") or {}
        if event.get("type") == "response.output_item.done":
            self._items.append(event["item"])
        elif event.get("type") in ("error", "response.failed") or response.get("status") == "failed":
            self.error = dict(response.get("error") or event.get("error") or event)
            self._response = response
        elif response is event or event.get("type") in ("response.completed", "response.incomplete"):
            self._items = self._items or response.get("output") or []
            self._response, self.complete = response, True

    def reply(self) -> Reply:
        def parts(kind: str, field: str) -> list[Json]:
            return [part for item in self._items if item["type"] == kind for part in item.get(field) or ()]

        said = parts("message", "content")
        thought = [*parts("reasoning", "summary"), *parts("reasoning", "content")]
        reason = (self._response.get("incomplete_details") or {}).get("reason", "")
        refused = any(part.get("type") == "refusal" for part in said)
        return Reply(
            text="".join(part.get("text") or part.get("refusal") or "" for part in said),
            calls=tuple(_call(item) for item in self._items if item["type"].endswith("_call")),
            stop="refusal" if refused else _STOPS.get(reason, "finished"),
            usage=openai_usage(self._response.get("usage"), "input_tokens", "output_tokens"),
            reasoning=text_of(thought),
        )


RESPONSES = WireFormat(
    path="/v1/responses",
    why_refused=_why_refused,
    instructions=lambda body: text_of(body.get("instructions")),
    new_inputs=_new_inputs,
    reader=_ResponsesReader,
)
