"""The loop and the providers, through the real SDK clients."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from runner.agents.loop import Conversation, LoopAgent, OverBudget, Tool, ToolError, TurnEnd
from runner.common.cancel import Cancel
from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import Cancelled, InputError
from runner.models.failures import BadRequest, KeyRefused, ProviderDown, Unreachable
from runner.models.messages import Reply, ToolResult
from runner.models.providers import find_connection, open_provider
from runner.models.providers.base import Connection
from runner.records.trial import Usage
from tests.support.model_server import KEY, PROVIDERS, Drop, Fail, Hang, ModelServer, Raw, Say, in_order


def add(arguments, deadline):
    if "a" not in arguments:
        raise ToolError("a is missing")
    return arguments["a"] + arguments["b"]


ADD = Tool("add", "Add.", {"type": "object"}, add)
AGENT = LoopAgent("m", "Be brief.", [ADD])
ONE_CALL = Say(calls=[("add", {"a": 1, "b": 2})])
only = lambda *names: pytest.mark.parametrize("provider", names)  # noqa: E731


@pytest.fixture(params=PROVIDERS[:2])
def provider(request):
    return request.param


@pytest.fixture
def talk(provider):
    with ExitStack() as stack:

        def start(*replies, agent=AGENT, observe=lambda event: None, **settings):
            server = stack.enter_context(
                ModelServer(replies[0] if callable(replies[0]) else in_order(*replies))
            )
            settings = {"key": KEY, "backoff": (0, 0, 0), **settings}
            opened = open_provider(Connection(provider, server.base_url(provider), **settings))
            return Conversation(stack.enter_context(closing(opened)), agent, observe), server

        yield start


@pytest.mark.slow
@only(*PROVIDERS)
def test_parallel_calls_are_answered_and_later_turns_see_everything(talk):
    chat, server = talk(Say("Adding.", [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]), "10", "yes")
    assert chat.send("sum") == TurnEnd("finished", "10")
    assert chat.send("sure?").text == "yes"
    last = server.requests[-1]
    assert (last.system, last.tools, last.key) == ("Be brief.", ["add"], KEY)
    assert [text for _, text in last.history] == ["sum", "Adding.", "add", "add", "3", "7", "10", "sure?"]
    assert "temperature" not in last.body


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("add", '{"a": 1,'), "not a valid JSON object"),
        (("add", "[1]"), "not a valid JSON object"),
        (("add", '{"a": NaN}'), "not a valid JSON object"),
        (("sum", {}), "unknown tool 'sum'"),
        (("add", {}), "a is missing"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(talk, call, told):
    chat, server = talk(Say(calls=[call]), "sorry")
    assert chat.send("go").text == "sorry"
    assert told in server.requests[-1].results[0]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (Say(""), TurnEnd("finished", "")),
        (Say("\ud83d"), TurnEnd("finished", "\ud83d")),
        (Say("No.", stop="refusal"), TurnEnd("refusal", "No.")),
        (Say("The ans", ONE_CALL.calls, stop="length"), TurnEnd("token_limit", "The ans")),
        (Fail(400, "prompt is too long: 9 tokens > 8 maximum"), TurnEnd("context")),
        (Fail(400, code="context_length_exceeded"), TurnEnd("context")),
    ],
)
def test_each_ending_is_named_and_leaves_a_valid_history(talk, reply, outcome):
    chat, server = talk(reply, "fine")
    ended = chat.send("one")
    assert (ended.stop, ended.text) == (outcome.stop, outcome.text)
    assert reply.message in ended.cause if isinstance(reply, Fail) else ended.cause is None
    assert chat.send("two").text == "fine"
    assert ("result", "3") not in server.requests[-1].history


def test_the_request_limit(talk):
    chat, server = talk(ONE_CALL)
    assert chat.send("go", max_requests=3) == TurnEnd("turns")
    assert len(server.requests) == 3


def test_usage_and_thinking(talk):
    chat, server = talk(Say(calls=ONE_CALL.calls, thinking="hmm", cache_read=100, cache_write=20), "3")
    chat.send("go")
    assert (chat.messages[1].usage, chat.messages[1].reasoning) == (
        Usage(input_tokens=130, output_tokens=5, cached_tokens=100, cache_write_tokens=20),
        "hmm",
    )
    assert "hmm" in json.dumps(server.requests[1].body)


@only("anthropic")
def test_anthropic_caching_thinking_and_bearer_tokens(talk):
    options = {"thinking": {"type": "enabled", "budget_tokens": 8000}, "top_k": 3}
    chat, server = talk(
        Say(calls=ONE_CALL.calls, thinking="t"), "3", prompt_caching=True, bearer=True, options=options
    )
    chat.send("go")
    asked = server.requests[1]
    assert json.dumps(asked.body).count("cache_control") == 2
    assert "cache_control" in asked.body["messages"][-1]["content"][-1]
    assert asked.body["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "t",
        "signature": "signed",
    }
    assert (asked.body["max_tokens"], asked.body["top_k"]) == (16_384 + 8000, 3)
    assert asked.headers["authorization"] == f"Bearer {KEY}" and "x-api-key" not in asked.headers


@only("openai", "ollama")
def test_token_ids_options_and_no_key(talk, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    chat, server = talk(Say("a", token_ids=[7, 8], logprobs=[-0.5, -1]), key=None, options={"max_tokens": 9})
    chat.send("go")
    assert (chat.messages[1].token_ids, chat.messages[1].logprobs) == ((7, 8), (-0.5, -1))
    assert server.requests[0].body["max_tokens" if provider == "ollama" else "max_completion_tokens"] == 9
    assert server.requests[0].key != KEY


def test_passing_faults_are_retried(talk):
    faults = [Fail(429), Fail(529), Drop(), Drop(midway=True), Raw("<html>"), Raw("{}")]
    chat, _ = talk(*faults, "at last", backoff=[0] * 6)
    assert chat.send("go").text == "at last"


@pytest.mark.parametrize(
    ("fault", "kind", "tries"),
    [
        (Fail(500), ProviderDown, 4),
        (Drop(), Unreachable, 4),
        (Fail(401, f"bad key {KEY}"), KeyRefused, 1),
        (Fail(429, code="insufficient_quota"), KeyRefused, 1),
        (Fail(400, "Your credit balance is too low"), KeyRefused, 1),
        (Fail(404, "no such model"), BadRequest, 1),
        (Raw("", 307, {"Location": "/v1/messages"}), BadRequest, 1),
    ],
)
def test_lasting_faults_are_typed(talk, fault, kind, tries):
    chat, server = talk(fault)
    with pytest.raises(kind) as caught:
        chat.send("go")
    assert (type(caught.value), len(server.requests)) == (kind, tries)
    assert KEY not in str(caught.value)


def test_a_password_in_the_address_is_a_secret():
    assert Connection("openai", "http://me:open%20sesame@127.0.0.1/v1", KEY).secrets == [KEY, "open sesame"]


def test_a_deadline_cuts_a_request(talk):
    chat, _ = talk(Hang())
    assert chat.send("go", deadline=Deadline(time.monotonic() + 0.2)).stop == "timeout"


@pytest.mark.parametrize("lost", [499, 501])
def test_a_deadline_blames_the_provider_only_if_it_lost_over_half_of_the_time(lost):
    def complete(request, deadline):
        request.downtime.add(0, lost, "HTTP 429")
        raise OutOfTime

    chat = Conversation(SimpleNamespace(complete=complete), AGENT)
    ended = chat.send("go", deadline=Deadline(time.monotonic() + 1000))
    assert (ended.stop, "HTTP 429" in (ended.cause or "")) == ("timeout", lost > 500)


@pytest.mark.parametrize("reply", [Hang(), Fail(500, retry_after="100")])
def test_cancelling_cuts_a_request_or_a_backoff(talk, reply):
    cancel = Cancel()

    def model(asked):
        threading.Timer(0.1, cancel.request, ["stop"]).start()
        return reply

    chat, server = talk(model)
    with pytest.raises(Cancelled):
        chat.send("go", deadline=Deadline(cancel=cancel))
    assert not isinstance(reply, Hang) or server.hung_up.wait(30)


def test_a_tools_own_failure_is_not_shown_to_the_model(talk):
    broken = Tool("add", "", {"type": "object"}, lambda *_: 1 / 0)
    chat, server = talk(ONE_CALL, "next", agent=LoopAgent("m", "", [broken]))
    with pytest.raises(ZeroDivisionError):
        chat.send("go")
    assert chat.send("again").text == "next"
    assert "Zero" not in json.dumps(server.requests[-1].body)


PARENT = LoopAgent(
    "big", "Lead.", subagents={"clerk": LoopAgent("small", "Count.", [ADD], description="Does sums.")}
)
DELEGATION = Say(calls=[("Agent", {"subagent_type": "clerk", "prompt": "1+2"})])


def test_a_subagent_has_its_own_prompt_tools_model_and_history(talk):
    events = []
    chat, server = talk(DELEGATION, ONE_CALL, "three", "It is three.", agent=PARENT, observe=events.append)
    assert chat.send("go").text == "It is three."
    first, child, _, last = server.requests
    assert "clerk: Does sums." in json.dumps(first.body["tools"])
    assert (child.body["model"], child.system, child.tools, child.inputs) == (
        "small",
        "Count.",
        ["add"],
        ["1+2"],
    )
    assert last.results == ["three"]
    results = [(e.subagent, e.message.call.name) for e in events if isinstance(e.message, ToolResult)]
    assert results == [("clerk", "add"), (None, "Agent")]


def test_an_observer_stops_a_subagent_and_its_parent(talk):
    def budget(event):
        if event.subagent and isinstance(event.message, Reply):
            raise OverBudget

    chat, server = talk(DELEGATION, ONE_CALL, "later", agent=PARENT, observe=budget)
    assert chat.send("go") == TurnEnd("budget")
    assert len(server.requests) == 2
    assert chat.send("again").text == "later"


def test_threads_share_one_client(talk):
    together = threading.Barrier(32, timeout=60)

    def model(asked):
        together.wait()
        return asked.inputs[-1]

    chat, _ = talk(model)
    inputs = [str(number) for number in range(32)]
    with ThreadPoolExecutor(32) as pool:
        assert (
            list(pool.map(lambda text: Conversation(chat.provider, AGENT).send(text).text, inputs)) == inputs
        )


def test_finding_a_connection():
    assert find_connection("openai", {}, base_url="http://127.0.0.1:1/v1").key is None
    assert find_connection("ollama", {"OPENAI_API_KEY": KEY}).key is None
    assert KEY not in repr(find_connection("openai", {"OPENAI_API_KEY": KEY}))
    with pytest.raises(InputError, match="OPENAI_API_KEY"):
        find_connection("openai", {"OPENAI_API_KEY": " "})
    with pytest.raises(InputError, match="OLLAMA_BASE_URL"):
        find_connection("ollama", {"OLLAMA_BASE_URL": "localhost:11434"})
