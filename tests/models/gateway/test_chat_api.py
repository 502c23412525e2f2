"""Chat Completions through the gateway, with OpenAI's own client in the place of the program."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import openai
import pytest

from runner.agents.installed.transcript import Transcript
from runner.agents.trajectory import TrajectoryWriter
from runner.models.gateway.chat_api import CHAT
from runner.models.gateway.ledger import Ledger
from runner.models.gateway.responses_api import RESPONSES
from runner.models.gateway.server import Gateway
from runner.models.providers.base import Connection
from tests.support.model_server import KEY, ModelServer, Raw, Say, in_order
from tests.support.web import listening

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]


@contextmanager
def chatting(*replies):
    record, spent = TrajectoryWriter(None, name="any", version="1"), []
    with ModelServer(in_order(*replies)) as server:
        connection = Connection("openai", server.base_url("openai"), KEY, backoff=())
        gateway = Gateway(RESPONSES, connection, "the-model", lambda headers: (), CHAT)
        ledger = Ledger(Transcript(record, (), resumed=False), spent.append, price=(1e6, 2e6))
        with (
            listening(gateway.handle) as door,
            gateway.open(ledger, web=False),
            openai.OpenAI(base_url=door.url, api_key=gateway.token, max_retries=0) as client,
        ):
            yield SimpleNamespace(
                ask=client.chat.completions.create, server=server, record=record, spent=spent
            )


def stream(*deltas, usage):
    """As OpenAI sends it: the counts come in a last chunk that has no choices."""
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    chunks = [{"choices": [{"index": 0, **choice}], "usage": None} for choice in choices]
    events = [*map(json.dumps, [*chunks, {"choices": [], "usage": usage}]), "[DONE]"]
    return Raw(
        "".join(f"data: {event}\n\n" for event in events), headers={"Content-Type": "text/event-stream"}
    )


def test_a_conversation_is_counted_and_recorded():
    with chatting(Say(calls=[("run", {"a": 1})], cache_read=3), Say("Done.")) as chat:
        reply = chat.ask(model="a-dearer-one", messages=HELLO).choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "ran"}
        chat.ask(model="x", messages=[*HELLO, reply.model_dump(exclude_none=True), result])
    assert {(asked.key, asked.body["model"]) for asked in chat.server.requests} == {(KEY, "the-model")}
    assert [(one.input_tokens, one.cached_tokens, one.cost_usd) for one in chat.spent] == [
        (13, 3, 23),
        (10, 0, 20),
    ]
    steps = chat.record.document()["steps"]
    assert [step["message"] for step in steps] == ["Be brief.", "Hello", "", "Done."]
    assert steps[2]["observation"]["results"][0]["content"] == "ran"


def test_a_stream_is_counted_though_the_program_asks_for_no_counts():
    pieces = [
        {"content": "Let "},
        {"content": "me."},
        {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "run", "arguments": '{"a"'}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]},
    ]
    with chatting(stream(*pieces, usage={"prompt_tokens": 4, "completion_tokens": 3})) as chat:
        list(chat.ask(model="x", messages=HELLO, stream=True, stream_options={"include_usage": False}))
    assert chat.server.requests[0].body["stream_options"] == {"include_usage": True}
    assert [usage.cost_usd for usage in chat.spent] == [10]
    step = chat.record.document()["steps"][-1]
    assert (step["message"], step["tool_calls"][0]["arguments"]) == ("Let me.", {"a": 1})


@pytest.mark.parametrize(
    "fields",
    [
        {"web_search_options": {}},
        {"plugins": [{"id": "web"}]},
        {"models": ["another"]},
        {"tools": [{"type": "web_search"}]},
        {
            "messages": [
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.test"}}]}
            ]
        },
        {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]},
    ],
)
def test_the_provider_may_not_act_for_an_offline_agent(fields):
    with chatting("ok") as chat, pytest.raises(openai.BadRequestError, match="runner's gateway"):
        chat.ask(model="x", messages=HELLO, extra_body=fields)
    assert not chat.server.requests
