"""The gateway alone, with a plain HTTP client in the place of the program."""

import itertools
import json
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from runner.agents.installed.claude_code import CLAUDE_CODE
from runner.agents.installed.codex import CODEX
from runner.agents.installed.transcript import Transcript
from runner.agents.trajectory import TrajectoryWriter
from runner.common.cancel import Cancel
from runner.common.errors import AgentError
from runner.models.failures import ContentRefused, ContextFull, KeyRefused, ProviderDown
from runner.models.gateway.ledger import Ledger
from runner.models.gateway.server import Gateway
from runner.models.providers.base import Connection
from tests.support.model_server import KEY, Drop, Fail, Hang, ModelServer, Raw, Say, in_order
from tests.support.responses_server import ResponsesServer
from tests.support.web import Handler, listening, serving

RETRIES = 2
both = pytest.mark.parametrize("program", [CLAUDE_CODE, CODEX], ids=lambda program: program.name)


class Harness:
    def __init__(self, stack, program, url, web, **spec):
        self.program, self.spent = program, []
        connection = Connection(program.provider, f"{url}/v1", KEY, backoff=(0,) * RETRIES)
        self.gateway = Gateway(program.api, connection, "the-model", program.subagent_names)
        self.trajectory = TrajectoryWriter(None, name=program.name, version="1")
        transcript = Transcript(self.trajectory, program.spawn_tools, resumed=False)
        self.ledger = Ledger(transcript, self.spent.append, price=(1e6, 2e6), **spec)
        token = self.gateway.token if program is CLAUDE_CODE else f"Bearer {self.gateway.token}"
        door = stack.enter_context(listening(self.gateway.handle))
        headers = {program.api.key_header: token}
        self.client = stack.enter_context(httpx.Client(base_url=door.url, headers=headers, timeout=60))
        self.running = stack.enter_context(ExitStack())
        self.running.enter_context(self.gateway.open(self.ledger, web=web))

    def body(self, text="Hello", **fields):
        message = {"type": "message", "role": "user", "content": text}
        history = "messages" if self.program is CLAUDE_CODE else "input"
        return {"model": "the-model", "stream": True, history: [message], **fields}

    def ask(self, text="Hello", headers=None, **fields):
        """The response, or None if it was cut off."""
        try:
            return self.client.post(self.program.api.path, json=self.body(text, **fields), headers=headers)
        except httpx.TransportError:
            return None


@contextmanager
def harness(program, model, web=False, **spec):
    with ExitStack() as stack:
        server = stack.enter_context((ModelServer if program is CLAUDE_CODE else ResponsesServer)(model))
        made = Harness(stack, program, server.url, web, **spec)
        made.server = server
        yield made


@both
def test_it_adds_the_key_pins_the_model_and_counts_the_reply(program):
    reply = Say(
        f"echo {KEY}", [("run", {"a": 1})], thinking="hm", input_tokens=7, cache_read=3, output_tokens=2
    )
    with harness(program, in_order(reply)) as b:
        response = b.ask(model="a-dearer-one", headers={"OpenAI-Organization": "other", "Cookie": "c"})
    (asked,) = b.server.requests
    assert (asked.key, asked.body["model"]) == (KEY, "the-model")
    assert not {"openai-organization", "cookie"} & set(asked.headers)
    assert b.gateway.token not in str(asked.headers)
    assert "echo [masked]" in response.text
    assert KEY not in response.text
    assert [usage.model_dump() for usage in b.spent] == [
        {"input_tokens": 10, "cached_tokens": 3, "output_tokens": 2, "cost_usd": 14.0}
    ]
    _, step = b.trajectory.document()["steps"]
    assert (step["reasoning_content"], step["tool_calls"][0]["arguments"]) == ("hm", {"a": 1})


@both
def test_it_forwards_only_inference_with_the_token_while_the_agent_runs(program):
    with harness(program, in_order("ok")) as b:
        path = program.api.path
        for method, target in [("GET", path), ("POST", "/v1/files"), ("POST", f"{path}/batches")]:
            assert b.client.request(method, target, json=b.body()).status_code == 404
        assert b.ask(headers={program.api.key_header: "guess"}).status_code == 401
        for content in (b"", b"[]", b"{}", b'{"messages": 1, "input": [1]}', b"[" * 100_000):
            assert b.client.post(path, content=content).status_code == 400
        b.running.close()
        assert "only while the agent runs" in b.ask().text
    assert b.server.requests == []


IMAGE = [{"type": "image", "source": {"type": "url", "url": "http://a.test/"}}]
WEB_USES = [
    (CLAUDE_CODE, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    (CLAUDE_CODE, {"tools": [{"type": "web_fetch_20250910", "name": "Bash"}]}),
    (CLAUDE_CODE, {"tools": [{"type": "not_invented_yet"}]}),
    (CLAUDE_CODE, {"mcp_servers": [{"url": "http://a.test/"}]}),
    (CLAUDE_CODE, {"text": IMAGE}),
    (CODEX, {"tools": [{"type": "web_search"}]}),
    (CODEX, {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "mcp"}]}]}),
    (CODEX, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
    (CODEX, {"text": [{"type": "input_file", "file_url": "http://a.test/"}]}),
]


@pytest.mark.parametrize(("program", "fields"), WEB_USES)
@pytest.mark.parametrize("web", [False, True])
def test_the_provider_reaches_the_web_only_for_a_public_task(program, fields, web):
    with harness(program, in_order("ok"), web=web) as b:
        assert b.ask(**fields).status_code == (200 if web else 400)
    assert len(b.server.requests) == int(web)
    assert any("network is restricted" in note for note in b.ledger.notes) is not web


@pytest.mark.parametrize(
    ("program", "fields"),
    [
        (CLAUDE_CODE, {"tools": [{"type": "advisor_20260301", "model": "a-dearer-one"}]}),
        (CLAUDE_CODE, {"text": [{"type": "document", "source": {"type": "file", "file_id": "f"}}]}),
        (CODEX, {"background": True}),
        (CODEX, {"previous_response_id": "someone-elses"}),
    ],
)
def test_the_rest_of_the_account_is_closed_even_for_a_public_task(program, fields):
    with harness(program, in_order("ok"), web=True) as b:
        assert b.ask(**fields).status_code == 400
    assert b.server.requests == []


def test_a_tools_own_schema_and_arguments_are_not_mistaken_for_web_use():
    data = {"type": "url", "model": "x", "file_id": "f", "tools": ["a"]}
    history = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "t", "input": data}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "r"}]},
    ]
    with harness(CLAUDE_CODE, in_order("ok")) as b:
        response = b.ask(messages=history, tools=[{"name": "t", "input_schema": {"properties": data}}])
    assert response.status_code == 200


def test_events_reach_the_program_before_the_reply_is_over():
    seen = threading.Event()

    class Slow(Handler):
        def do_POST(self):
            self.read_body()
            self.close_connection = True
            self.wfile.write(
                b'HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {"type": "ping"}\n\nda'
            )
            self.server.seen.append(seen.wait(30))
            self.wfile.write(b'ta: {"type": "message_stop"}\n\n')

    with ExitStack() as stack:
        server = stack.enter_context(serving(Slow))
        b = Harness(stack, CLAUDE_CODE, server.url, web=False, max_trial_cost=1)
        with b.client.stream("POST", "/v1/messages", json=b.body()) as response:
            for _ in response.iter_lines():
                seen.set()
    assert server.seen == [True]
    assert type(b.ledger.error) is AgentError
    assert "no token counts" in str(b.ledger.error)


@both
def test_passing_failures_are_retried_unseen(program):
    with harness(program, in_order(Fail(429), Drop(), "ok"), max_turns=1) as b:
        assert b.ask().status_code == 200
    assert (b.ledger.error, b.ledger.failure, len(b.spent)) == (None, None, 1)


@both
@pytest.mark.parametrize(
    ("failure", "error"),
    [
        (Fail(429), ProviderDown),
        (Fail(500), ProviderDown),
        (Drop(), ProviderDown),
        (Drop(midway=True), ProviderDown),
        (Raw("<html>a login page</html>"), ProviderDown),
        (
            Raw('data: {"type": "error", "error": {}}\n\n', headers={"Content-Type": "text/event-stream"}),
            ProviderDown,
        ),
        (Fail(401, f"bad key {KEY}"), KeyRefused),
        (Fail(429, code="insufficient_quota"), KeyRefused),
    ],
    ids=repr,
)
def test_a_lasting_failure_is_the_providers(program, failure, error):
    with harness(program, in_order("ok", failure)) as b:
        b.ask()
        responses = [b.ask("Again") for _ in range(RETRIES + 1)]
    assert type(b.ledger.error) is error
    assert KEY not in str([b.ledger.error, *(response.text for response in responses if response)])
    steps = b.trajectory.document()["steps"]
    assert [step["message"] for step in steps if step["source"] == "user"] == ["Hello", "Again"]


@both
@pytest.mark.parametrize(
    "failure", [Fail(500), Fail(403), Fail(400, "your credit balance is too low")], ids=repr
)
def test_a_failure_that_only_one_request_draws_is_not_an_error(program, failure):
    with harness(program, lambda asked: failure if asked.inputs == ["odd"] else "ok") as b:
        b.ask()
        assert b.ask("odd").status_code == failure.status
    b.gateway.confirm_outage(b.ledger, Cancel())
    assert b.ledger.error is None
    assert "still answered another" in b.ledger.notes[0]
    assert len(b.spent) == 2


@pytest.mark.parametrize("lasting", [False, True])
def test_a_program_that_stops_during_a_failure_is_judged_afterwards(lasting):
    event = json.dumps({"type": "error", "error": {"type": "api_error", "message": "oops"}})
    failure = Raw(f"data: {event}\n\n", headers={"Content-Type": "text/event-stream"})
    with harness(CLAUDE_CODE, in_order("ok", failure, failure if lasting else "ok")) as b:
        b.ask(), b.ask()
        b.running.close()
        with pytest.raises(ProviderDown, match="oops") if lasting else ExitStack():
            b.gateway.confirm_outage(b.ledger, Cancel())
    assert len(b.server.requests) == 3


@both
@pytest.mark.parametrize(("spec", "limit"), [({"max_turns": 2}, "turns"), ({"max_trial_cost": 30}, "budget")])
def test_a_limit_refuses_further_requests(program, spec, limit):
    with harness(program, in_order("ok"), **spec) as b:
        assert [b.ask().status_code for _ in range(3)] == [200, 200, 400]
    assert (b.ledger.limit, len(b.server.requests)) == (limit, 2)


@both
def test_closing_hangs_up_on_a_provider_that_is_still_thinking(program):
    asked = threading.Event()
    with harness(program, lambda _: asked.set() or Hang()) as b:
        waiting = threading.Thread(target=b.ask)
        waiting.start()
        assert asked.wait(60)
        b.running.close()
        waiting.join()
        assert b.server.hung_up.wait(60)
    assert (b.ledger.error, b.ledger.failure) == (None, None)


@both
def test_a_silent_provider_is_asked_again(program, monkeypatch):
    monkeypatch.setattr("runner.models.downtime.LONGEST_SILENCE", 0.3)
    with harness(program, in_order(Hang(), "ok")) as b:
        assert b.ask().status_code == 200
    assert b.ledger.downtime.seconds >= 0.3


@pytest.mark.parametrize("event", ["ping", "message_delta"])
def test_a_timeout_is_the_providers_if_its_stream_only_pinged(event):
    over = threading.Event()

    class Endless(Handler):
        def do_POST(self):
            self.read_body()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            while not over.wait(0.02):
                self.wfile.write(f"data: {json.dumps({'type': event, 'delta': {}})}\n\n".encode())

    with ExitStack() as stack:
        b = Harness(stack, CLAUDE_CODE, stack.enter_context(serving(Endless)).url, web=False, step_seconds=1)
        stack.callback(over.set)
        with b.client.stream("POST", "/v1/messages", json=b.body()) as response:
            lines = response.iter_lines()
            assert len(list(itertools.islice(lines, 70))) == 70
            b.running.close()
    with pytest.raises(ProviderDown, match="went silent") if event == "ping" else ExitStack():
        b.gateway.confirm_outage(b.ledger, Cancel(), timed_out=True)


def test_a_timeout_after_a_brief_outage_is_the_agents():
    with harness(
        CLAUDE_CODE, in_order("ok", Fail(529), Fail(529), Fail(529), Fail(529)), step_seconds=900
    ) as b:
        b.ask(), b.ask()
    assert b.ledger.downtime.seconds > 0
    b.gateway.confirm_outage(b.ledger, Cancel(), timed_out=True)


@both
@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (Raw('{"error": {"message": "prompt is too long", "code": 400}}'), ContextFull),
        (Fail(403, "Your input was flagged"), ContentRefused),
    ],
    ids=["in-200", "filter"],
)
def test_a_full_context_or_a_filter_does_not_end_the_trial(program, failure, kind):
    with harness(program, in_order("ok", failure)) as b:
        b.ask()
        assert b.ask().is_client_error
    assert (type(b.ledger.failure.error), b.ledger.error) == (kind, None)


def test_no_header_may_ask_for_less_of_the_reply():
    with harness(CODEX, in_order("ok")) as b:
        b.ask(headers={"x-codex-exclude-stream-fields": "usage", "x-codex-window-id": "1"})
    assert [name for name in b.server.requests[0].headers if "codex" in name] == ["x-codex-window-id"]
