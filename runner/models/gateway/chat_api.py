"""OpenAI's Chat Completions API, as the gateway sees it."""

import itertools
from collections.abc import Sequence

from runner.models.gateway.content import objects_in, since_last_reply, text_of, web_refusal
from runner.models.gateway.replies import openai_usage
from runner.models.gateway.wire_format import Json, ModelInput, WireFormat
from runner.models.messages import Reply, read_call
from runner.records.trial import Stop

_STOPS: dict[str, Stop] = {"length": "token_limit", "content_filter": "refusal"}
_INSTRUCTING = ("system", "developer")


def _why_refused(body: Json, web: bool) -> str | None:
    objects = list(objects_in(body, opaque=("parameters", "schema")))
    # OpenRouter's ways to name other models.
    if body.get("models") or body.get("preset"):
        return "the agent may use only its own model"
    if any(found.get("file_id") for found in objects):
        return "files stored in the provider's account are not the agent's"
    if web:
        return None
    links = [found[key] for found in objects for key in ("url", "image_url", "file_data") if key in found]
    remote = [
        *(tool["type"] for tool in body.get("tools") or () if tool["type"] not in ("function", "custom")),
        *(key for key in ("web_search_options", "plugins") if body.get(key) not in (None, [])),
        *("a URL to fetch" for link in links if isinstance(link, str) and "://" in link[:16]),
    ]
    return web_refusal(remote[0]) if remote else None


def _instructions(body: Json) -> str:
    leading = itertools.takewhile(lambda message: message["role"] in _INSTRUCTING, body["messages"])
    return "\n".join(text_of(message["content"]) for message in leading)


def _new_inputs(body: Json) -> Sequence[ModelInput]:
    said = list(itertools.dropwhile(lambda message: message["role"] in _INSTRUCTING, body["messages"]))
    found = []
    for message in since_last_reply(said, lambda message: message["role"] == "assistant"):
        text = text_of(message.get("content"))
        if message["role"] == "tool":
            found.append(ModelInput("result", text, str(message["tool_call_id"])))
        else:
            found.append(ModelInput("system" if message["role"] in _INSTRUCTING else "user", text))
    return found


def _with_usage(body: Json) -> Json:
    """A stream has no token counts unless it is asked for them."""
    if not body.get("stream"):
        return body
    return {**body, "stream_options": {**(body.get("stream_options") or {}), "include_usage": True}}


class _ChatReader:
    """Reads the first choice. The token counts cover them all."""

    def __init__(self) -> None:
        self.complete = False
        self.error: Json | None = None
        self._texts = dict.fromkeys(("content", "refusal", "reasoning_content", "reasoning"), "")
        self._calls: dict[int, dict[str, str]] = {}
        # Each choice's reason for ending, or None while it goes on.
        self._reasons: dict[int, str | None] = {}
        self._usage: Json | None = None

    def feed(self, event: Json) -> None:
        if event.get("error"):
            self.error = dict(event["error"])
            return
        self._usage, whole = event.get("usage") or self._usage, False
        for choice in event.get("choices") or ():
            index, whole = choice.get("index", 0), "message" in choice and "delta" not in choice
            self._reasons[index] = choice.get("finish_reason") or self._reasons.get(index)
            if index == 0:
                self._add(choice["message"] if whole else choice.get("delta") or {})
        ended = bool(self._reasons) and all(self._reasons.values())
        self.complete |= whole or (ended and bool(event.get("usage")))

    def _add(self, part: Json) -> None:
        for field in self._texts:
            self._texts[field] += text_of(part.get(field))
        for position, given in enumerate(part.get("tool_calls") or ()):
            call = self._calls.setdefault(
                given.get("index", position), {"id": "", "name": "", "arguments": ""}
            )
            function = given.get("function") or given.get("custom") or {}
            call["id"], call["name"] = given.get("id") or call["id"], function.get("name") or call["name"]
            call["arguments"] += text_of(function.get("arguments") or function.get("input"))

    def reply(self) -> Reply:
        texts = self._texts
        return Reply(
            text=texts["content"] or texts["refusal"],
            calls=tuple(read_call(one["id"], one["name"], one["arguments"]) for one in self._calls.values()),
            stop="refusal" if texts["refusal"] else _STOPS.get(self._reasons.get(0) or "", "finished"),
            usage=openai_usage(self._usage, "prompt_tokens", "completion_tokens"),
            reasoning=texts["reasoning_content"] or texts["reasoning"],
        )


CHAT = WireFormat(
    path="/v1/chat/completions",
    why_refused=_why_refused,
    instructions=_instructions,
    new_inputs=_new_inputs,
    reader=_ChatReader,
    for_provider=_with_usage,
)
