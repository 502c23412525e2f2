"""Each provider, through pydantic-ai and the vendor's real SDK, against servers on loopback."""

import importlib.util
import json
import os
import threading
import time
from contextlib import ExitStack

import pytest

from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import InputError
from runner.models.downtime import Downtime
from runner.models.failures import ContentRefused, ContextFull, KeyRefused, ProviderDown
from runner.models.messages import ToolResult, UserMessage
from runner.models.prices import has_price
from runner.models.providers import find_connection, open_provider
from runner.models.providers.base import Connection, Request, ToolSpec
from runner.models.providers.openai_api import open_openai
from runner.records.trial import Usage
from tests.support.model_server import KEY, Fail, Hang, ModelServer, Raw, Say, in_order
from tests.support.needs import need_extra
from tests.support.responses_server import ResponsesServer
from tests.support.web import Handler, serving

ADD = ToolSpec("add", "Add.", {"type": "object", "properties": {"a": {"type": "number"}}})
CALL = Say(calls=[("add", {"a": 1})], thinking="hm", cache_read=100)
GO = UserMessage("go")


def opened(provider, url, **settings):
    return open_provider(Connection(provider, url, **{"key": KEY, "backoff": (0, 0), **settings}))


def ask(provider, model="lab/m", *messages, **fields):
    return provider.complete(Request(model, "Be brief.", [GO, *messages], [ADD], **fields), Deadline())


def call_and_answer(provider, model="lab/m"):
    first = ask(provider, model)
    return first, ask(provider, model, first, ToolResult(first.calls[0], 3))


def chat(message, **choice):
    return Raw(json.dumps({"choices": [{"message": message, **choice}]}))


@pytest.fixture
def canned(monkeypatch):
    """A server that answers any path with these (status, body, headers), and lists (path, body) in `seen`."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ExitStack() as stack:

        def start(*answers):
            next_answer = in_order(*answers)

            class Canned(Handler):
                def do_POST(self):
                    self.server.seen.append((self.path, json.loads(self.read_body())))
                    status, body, headers = next_answer(None)
                    self.answer(
                        json.dumps(body).encode(), status, {"Content-Type": "application/json", **headers}
                    )

            return stack.enter_context(serving(Canned))

        yield start


@pytest.mark.parametrize("name", ["openai", "openrouter", "deepseek", "azure", "vllm", "ollama"])
def test_chat_completions_gets_back_every_field_that_it_sent(name):
    call = {"id": "c", "function": {"name": "add", "arguments": {"a": 1}}, "extra_content": {"google": "sig"}}
    sent = {"content": "<think>a</think>\n b", "reasoning_content": "", "tool_calls": [call]}
    tokens = {"content": [{"id": 7, "logprob": -0.5}]}
    with ModelServer(in_order(chat(sent, logprobs=tokens, prompt_token_ids=[1, 2]), CALL)) as server:
        first, second = call_and_answer(opened(name, f"{server.url}/v1", options={"seed": 4, "top_k": 2}))
    assert (first.text, first.calls[0].arguments, first.usage) == (sent["content"], {"a": 1}, None)
    assert (first.prompt_token_ids, first.token_ids, first.logprobs) == ((1, 2), (7,), (-0.5,))
    assert (second.usage, second.reasoning) == (
        Usage(input_tokens=110, cached_tokens=100, output_tokens=5),
        "hm",
    )
    body = server.requests[1].body
    returned = body["messages"][2]
    assert (returned["content"], returned["reasoning_content"]) == (sent["content"], "")
    assert returned["tool_calls"][0]["extra_content"] == {"google": "sig"}
    assert (body["seed"], body["top_k"], server.requests[1].key) == (4, 2, KEY)
    assert body["tools"][0]["function"]["parameters"]["properties"] == ADD.parameters["properties"]


def test_openai_uses_responses_at_its_own_address_alone():
    for url, kind in [
        (None, "Responses"),
        ("https://eu.api.openai.com/v1", "Responses"),
        ("http://h/v1", "Chat"),
    ]:
        assert kind in type(open_openai(Connection("openai", url, KEY), "gpt-5.6-sol").model).__name__
    with ModelServer(in_order("ok")) as server:
        assert ask(opened("openai", f"{server.url}/v1"), "gpt-5.6-sol").text == "ok"


@pytest.mark.parametrize("name", ["openai-responses", "azure"])
def test_responses_gets_its_reasoning_back_and_stores_nothing(name):
    options = {"reasoning_effort": "high", "max_tokens": 99}
    with ResponsesServer(in_order(CALL, "three")) as server:
        first, second = call_and_answer(opened(name, f"{server.url}/v1", options=options), "gpt-5.6-sol")
    assert (first.reasoning, first.usage.cached_tokens, second.text) == ("hm", 100, "three")
    body = server.requests[1].body
    assert (body["reasoning"]["effort"], body["max_output_tokens"], body["store"]) == ("high", 99, False)
    assert "sealed" in [item.get("encrypted_content") for item in body["input"]]
    assert server.requests[1].results == ["3"]


def test_claude_is_cached_through_openrouter():
    with ModelServer(in_order(CALL)) as server:
        call_and_answer(
            opened("openrouter", f"{server.url}/v1", prompt_caching=True), "anthropic/claude-opus-4.8"
        )
    messages = server.requests[1].body["messages"]
    assert all("cache_control" in json.dumps(message) for message in (messages[0], messages[-1]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This model takes no", "ignore:Sampling parameters")
@pytest.mark.parametrize(("model", "new"), [("claude-opus-4-8", True), ("claude-sonnet-4-6", False)])
def test_claude_gets_the_options_that_it_takes_and_room_to_think(model, new):
    thinking = {"type": "enabled", "budget_tokens": 2000}
    options = {"thinking": thinking, "temperature": 1, "output_config": {"effort": "xhigh"}}
    with ModelServer(in_order("ok")) as server:
        ask(opened("anthropic", server.url, options=options), model)
    body = server.requests[0].body
    assert (body["thinking"], "temperature" in body) == ({"type": "adaptive"} if new else thinking, not new)
    assert body["max_tokens"] >= 64_000 and body["output_config"] == {"effort": "xhigh"}


@pytest.mark.slow
def test_gemini_gets_its_signature_back(canned):
    need_extra("google", "google.genai")
    parts = [{"functionCall": {"name": "add", "args": {"a": 1}}, "thoughtSignature": "c2ln"}]
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}
    good = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    server = canned(
        (503, {"error": {"message": "The model is overloaded."}}, {}),
        (200, {**good, "usageMetadata": usage}, {}),
        (200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, {}),
    )
    first, second = call_and_answer(opened("google", server.url), "gemini-3.8-flash")
    assert (first.usage, second.stop) == (Usage(input_tokens=10, output_tokens=5), "refusal")
    path, body = server.seen[2]
    assert path == "/v1beta/models/gemini-3.8-flash:generateContent"
    assert body["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"


@pytest.mark.slow
def test_bedrock_calls_tools_and_names_its_failures(canned):
    need_extra("bedrock", "boto3")
    content = [{"toolUse": {"toolUseId": "t", "name": "add", "input": {"a": 1}}}]
    usage = {"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}
    good = {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": "tool_use"}
    server = canned(
        (200, {**good, "usage": usage}, {}),
        (
            400,
            {"message": "Input is too long for requested model."},
            {"x-amzn-errortype": "ValidationException"},
        ),
        (429, {"message": "Too many tokens, please wait."}, {"x-amzn-errortype": "ThrottlingException"}),
    )
    variables = {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": KEY}
    provider = opened("bedrock", server.url, key=None, variables=variables, prompt_caching=True)
    with pytest.raises(ContextFull, match="Input is too long"):
        call_and_answer(provider, "us.anthropic.claude-sonnet-4-6")
    assert "toolResult" in json.dumps(server.seen[1]) and "cachePoint" in json.dumps(server.seen[1])
    with pytest.raises(ProviderDown, match="please wait"):
        ask(provider, "us.anthropic.claude-sonnet-4-6")
    assert len(server.seen) == 2 + 3


@pytest.mark.parametrize("name", ["anthropic", "openai", "openai-responses", "openrouter"])
@pytest.mark.parametrize(
    ("status", "said", "code", "kind"),
    [
        (200, "maximum context length is 8 tokens", 400, ContextFull),
        (200, "upstream is busy", 429, ProviderDown),
        (403, "Your input was flagged", 403, ContentRefused),
        (429, f"{KEY} is over", "project_spend_limit_exceeded", KeyRefused),
    ],
)
def test_a_failure_quotes_the_server(canned, name, status, said, code, kind):
    server = canned((status, {"choices": None, "error": {"message": said, "code": code}}, {}))
    with pytest.raises(kind) as caught:
        ask(opened(name, server.url))
    assert said.replace(KEY, "[masked]") in str(caught.value)
    assert len(server.seen) == (3 if kind is ProviderDown else 1)


def test_a_key_in_the_addresss_query_is_sent_and_masked(canned):
    server = canned((400, {"error": "bad path /v1?code=made%2Bup222"}, {}))
    with pytest.raises(Exception, match=r"code=\[masked\]"):
        ask(opened("openai", f"{server.url}/v1?code=made%2Bup222"))
    assert server.seen[0][0] == "/v1/chat/completions?code=made%2Bup222"


class ShortSilence(Downtime):
    def silence_limit(self, share):
        return 0.2


def test_a_silent_request_is_sent_again():
    downtime = ShortSilence()
    with ModelServer(in_order(Hang(), "ok")) as server:
        assert ask(opened("openai", f"{server.url}/v1"), downtime=downtime).text == "ok"
        assert server.hung_up.wait(30)
    assert downtime.seconds >= 0.2


def test_a_slow_reply_is_kept_and_is_no_downtime():
    downtime, resent = ShortSilence(), threading.Event()
    replies = iter([lambda: resent.wait(30) and "slow", lambda: resent.set() or Fail(429)])
    with ModelServer(lambda asked: next(replies)()) as server:
        assert ask(opened("openai", f"{server.url}/v1"), downtime=downtime).text == "slow"
    assert downtime.seconds == 0


def test_an_outage_up_to_the_deadline_is_the_providers():
    downtime = Downtime(0.5)
    with ModelServer(in_order(Fail(429, retry_after="100"))) as server, pytest.raises(OutOfTime):
        provider = opened("openai", f"{server.url}/v1")
        provider.complete(Request("m", "", [GO], downtime=downtime), Deadline(time.monotonic() + 0.5))
    assert downtime.outage()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_providers_with_options_of_their_own_leave_no_thread_or_descriptor():
    with ModelServer(in_order("ok")) as server:
        counts = []
        for seed in range(20):
            ask(opened("openai", f"{server.url}/v1", options={"seed": seed}))
            counts.append((threading.active_count(), len(os.listdir("/proc/self/fd"))))
    assert all(last <= first for first, last in zip(counts[0], counts[-1], strict=True))


def test_each_provider_finds_its_own_variables_and_prices(monkeypatch):
    assert find_connection("vllm", {"OPENAI_API_KEY": KEY}).key is None
    assert find_connection("deepseek", {"DEEPSEEK_API_KEY": KEY}).key == KEY
    with pytest.raises(InputError, match="AZURE_OPENAI_ENDPOINT"):
        find_connection("azure", {"AZURE_OPENAI_API_KEY": KEY})
    assert has_price("openai-responses/gpt-5", None)
    assert has_price("bedrock/us.anthropic.claude-sonnet-4-6", None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'task-bundle-runner\[google\]'"):
        find_connection("google", {"GEMINI_API_KEY": KEY})
