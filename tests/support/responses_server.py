"""A scripted model on loopback in OpenAI's Responses format, which Codex speaks.

It takes the scripts of `model_server`. A call's name may be `namespace.name`; with text for its arguments,
it is a call to a free-form tool.
"""

import itertools
import json

from tests.support import model_server
from tests.support.model_server import Asked, Drop, Fail, Hang, ModelServer, Raw, Say

_ids = itertools.count(1)


class AskedForResponse(Asked):
    @property
    def history(self):
        found = []
        for item in self.body["input"]:
            if "role" in item:
                if item["role"] in ("user", "assistant"):
                    found.append((item["role"], model_server._text(item["content"])))
            elif item["type"].endswith("_call_output"):
                found.append(("result", model_server._text(item["output"])))
            elif item["type"].endswith("_call"):
                found.append(("call", item["name"]))
        return found

    @property
    def tools(self):
        return [tool.get("name", tool["type"]) for tool in self.body.get("tools", [])]


class ResponsesServer(ModelServer):
    def __init__(self, model):
        super().__init__(model)
        self.RequestHandlerClass = _Handler


class _Handler(model_server._Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/responses":
            return self.send(Raw('{"error": {"message": "no such route"}}', 404))
        asked = AskedForResponse(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.requests.append(asked)
        reply = self.server.model(asked)
        self.close_connection = isinstance(reply, Hang | Drop)
        if isinstance(reply, Hang):
            self.connection.recv(1)
            return self.server.hung_up.set()
        if isinstance(reply, Drop):
            return self.send(_stream(Say("cut short"), body), share=0.5) if reply.midway else None
        if isinstance(reply, Raw | Fail):
            return self.send(model_server._render(reply, asked))
        return self.send(_stream(Say(reply) if isinstance(reply, str) else reply, body))


def _items(say):
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        yield {"type": "reasoning", "summary": summary, "encrypted_content": "sealed"}
    if say.text:
        yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": say.text}]}
    for full_name, arguments in say.calls:
        namespace, _, name = full_name.rpartition(".")
        call = {
            "call_id": f"call_{next(_ids)}",
            "name": name,
            **({"namespace": namespace} if namespace else {}),
        }
        if isinstance(arguments, str):
            yield {"type": "custom_tool_call", "input": arguments, **call}
        else:
            yield {"type": "function_call", "arguments": json.dumps(arguments), **call}


def _stream(say, request):
    items = [{"id": f"item_{next(_ids)}", **item} for item in _items(say)]
    prompt = say.input_tokens + say.cache_read
    response = {"id": f"resp_{next(_ids)}", "object": "response", "model": request["model"]}
    usage = {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": say.cache_read},
        "output_tokens": say.output_tokens,
        "total_tokens": prompt + say.output_tokens,
    }
    status = "incomplete" if say.stop else "completed"
    details = say.stop and {"reason": "max_output_tokens" if say.stop == "length" else "content_filter"}
    ended = {**response, "status": status, "incomplete_details": details, "output": items, "usage": usage}
    if not request.get("stream"):
        return Raw(json.dumps(ended))
    events = [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "output_index": n, "item": i} for n, i in enumerate(items)),
        {"type": f"response.{status}", "response": ended},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(text, headers={"Content-Type": "text/event-stream"})
