"""Anthropic's Messages API, as the gateway sees it."""

import re
from collections.abc import Sequence

from runner.models.gateway.content import objects_in, since_last_reply, text_of, web_refusal
from runner.models.gateway.replies import ANTHROPIC_STOPS, anthropic_usage
from runner.models.gateway.wire_format import Json, ModelInput, WireFormat
from runner.models.messages import Reply, read_call

# Tools that the caller runs, or that only search the request. All others run at the provider.
_LOCAL_TOOL = re.compile(r"custom$|(bash|text_editor|computer|memory)_\d|tool_search_tool_")


def _why_refused(body: Json, web: bool) -> str | None:
    objects = list(objects_in(body, opaque=("input", "input_schema", "input_examples", "schema")))
    if any(found is not body and found.get("model") not in (None, body["model"]) for found in objects):
        return "the agent may use only its own model"
    if any(found.get("file_id") for found in objects):
        return "files stored in the provider's account are not the agent's"
    if web:
        return None
    tools = [tool.get("type") or "custom" for found in objects for tool in found.get("tools") or ()]
    remote = [
        *(kind for kind in tools if not _LOCAL_TOOL.match(kind)),
        *(key for key in ("mcp_servers", "container") if body.get(key)),
        *("a URL to fetch" for found in objects if found.get("type") == "url"),
    ]
    return web_refusal(remote[0]) if remote else None


def _new_inputs(body: Json) -> Sequence[ModelInput]:
    found = []
    for message in since_last_reply(body["messages"], lambda message: message["role"] == "assistant"):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in blocks:
            if block["type"] == "tool_result":
                text, failed = text_of(block.get("content")), bool(block.get("is_error"))
                found.append(ModelInput("result", text, str(block["tool_use_id"]), failed))
        if said := text_of([block for block in blocks if block["type"] != "tool_result"]):
            found.append(ModelInput("system" if message["role"] == "system" else "user", said))
    return found


class _MessagesReader:
    def __init__(self) -> None:
        self.complete = False
        self.error: Json | None = None
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message" | "message_start":
                self._message = event.get("message", event)
                self._usage = dict(self._message.get("usage") or {})
                self._blocks = dict(enumerate(self._message.get("content") or ()))
                self.complete = event["type"] == "message"
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                block = self._blocks[event["index"]]
                for field in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                    block[field] = block.get(field, "") + event["delta"][field]
            case "message_delta":
                self._message.update(event["delta"])
                self._usage.update({key: n for key, n in (event.get("usage") or {}).items() if n})
            case "message_stop":
                self.complete = True
            case "error":
                self.error = dict(event["error"]) or event

    def reply(self) -> Reply:
        blocks = self._blocks.values()
        return Reply(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            calls=tuple(
                read_call(block["id"], block["name"], block.get("partial_json") or block.get("input"))
                for block in blocks
                if block["type"] in ("tool_use", "server_tool_use")
            ),
            stop=ANTHROPIC_STOPS.get(self._message.get("stop_reason", ""), "finished"),
            usage=anthropic_usage(self._usage),
            reasoning="\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
        )


MESSAGES = WireFormat(
    path="/v1/messages",
    free_paths=("/v1/messages/count_tokens",),
    upstream_path=lambda base, path: base.removesuffix("/v1") + path,
    key_header="x-api-key",
    why_refused=_why_refused,
    instructions=lambda body: text_of(body.get("system")),
    new_inputs=_new_inputs,
    reader=_MessagesReader,
)
