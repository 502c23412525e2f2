"""Whole cases, against scripted servers."""

import json
import threading
import time
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from runner.common.deadline import Deadline
from runner.common.errors import InputError
from runner.conversations import case_run, matchers
from runner.conversations.case_run import CaseRun
from runner.conversations.metrics import evaluate
from runner.conversations.report.saving import render
from runner.conversations.suite_run import run_suite
from runner.records.test_report import load_report
from tests.support.model_server import KEY, PROVIDERS, Drop, Fail, Hang, Say, in_order

NUMERIC = {"metrics": [{"metric": "numeric"}]}
ANTHROPIC = {"provider": "anthropic", "name": "claude-sonnet-4-6"}
CODE = """
import os, threading
from holodeck.lib.test_runner.code_grader import GraderContext, GraderResult
from holodeck.models.test_result import ToolInvocation

def boom(context=None): raise ValueError("no good")
def hang(context=None): threading.Event().wait()
def leak(): return {"key": os.environ["OPENAI_API_KEY"]}
def echo(text): return text
def look(context):
    earlier = [[turn.input, turn.response, len(turn.tool_invocations)] for turn in context.prior_turns]
    seen = [context.turn_index, dict(context.turn_config), earlier, context.retrieval_context]
    context.turn_config.clear()
    for call in context.tool_invocations:
        call.args.clear()
    return GraderResult(1.0, reason="seen", details=seen)
"""


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


def soon():
    return Deadline(time.monotonic() + 1)


def grader(name, /, **keys):
    return [{"type": "code", "grader": f"tools:{name}", **keys}]


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_conversation_and_its_totals(project, provider):
    project.file("notes.csv", "a,b")
    turns = [
        {"input": "sales?", "ground_truth": 7, "expected_tools": ["lookup"], "turn_program": "hidden"},
        {"input": "double?", "ground_truth": 14, "files": [{"path": "notes.csv", "type": "csv"}]},
    ]
    report = project.run(
        call("lookup", description="sales", document="mine"), Say("7", cache_read=100), "15",
        model={"provider": provider, "name": "m", "temperature": 0},
        tools=[{"name": "lookup"}],
        evaluations=NUMERIC,
        test_cases=[{"document": {"table": [["", "2023"], ["sales", 7]]}, "turns": turns}],
    )  # fmt: skip
    last, case = project.server.requests[-1], report.results[0]
    assert (
        last.inputs[0].endswith("| sales | 7 |\n\nsales?")
        and last.inputs[1] == "File: notes.csv\na,b\n\ndouble?"
    )
    assert last.body["temperature"] == 0 and "hidden" not in json.dumps(last.body)
    assert [turn.passed for turn in case.turns] == [True, False]
    assert (case.test_input, case.agent_response, case.tools_matched) == ("sales?\n---\ndouble?", "15", True)
    assert (case.tool_invocations[0].args, case.tool_invocations[0].result) == ({"description": "sales"}, 7)
    assert (case.metric_results[0].score, case.metric_results[0].passed, case.passed) == (0.5, False, False)
    usage = case.token_usage
    assert usage.prompt_tokens == (30 if provider == "anthropic" else 130)
    assert (usage.total_tokens, usage.cache_read_tokens) == (145, 100)
    assert (report.summary.average_scores, report.summary.turns_failed) == ({"numeric": 0.5}, 1)


def test_cases_run_together_and_keep_their_order(project):
    together = threading.Barrier(4, timeout=60)

    def model(asked):
        together.wait()
        return "+".join(asked.inputs)

    cases = [{"input": str(number)} for number in range(8)]
    results = project.run(model, test_cases=cases, execution={"parallel_test_cases": 4}).document()["results"]
    assert [result["agent_response"] for result in results] == list("01234567")
    assert all(result["passed"] and "turns" not in result for result in results)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turn", "replies", "reason"),
    [
        ({}, [Hang()], "timeout"),
        ({}, [call("hang")], "timeout"),
        ({}, [call("boom"), "sorry"], "tool 'boom' raised ValueError: no good"),
        ({}, [Fail(500)] * 3, "HTTP 500"),
        ({}, [Drop()] * 3, "cannot reach the model"),
        ({}, [call("echo", text="x")] * 3, "no final reply after 3 model requests"),
        ({"ground_truth": "1"}, [Say("1", stop="length")], "cut off at the token limit"),
        ({}, [Say("No.", stop="refusal")], "refused"),
        ({"ground_truth": "0"}, [""], "no number found"),
        ({"evaluations": grader("boom")}, ["ok"], "boom: ValueError: no good"),
        ({"evaluations": grader("hang")}, ["ok"], "hang: timeout"),
        (
            {"expected_tools": [{"name": "echo", "args": {"text": {"regex": "(a|aa)+"}}}]},
            [call("echo", text="a" * 200 + "!"), "ok"],
            "did not finish",
        ),
    ],
)
def test_a_fault_fails_only_its_own_turn(project, monkeypatch, turn, replies, reason):
    monkeypatch.setattr(matchers, "REGEX_SECONDS", 0.05)
    project.file("tools.py", CODE)
    # Only what hangs has a near deadline, so a slow machine cannot fail anything else.
    if reason == "timeout":
        far = CaseRun._deadline
        monkeypatch.setattr(CaseRun, "_deadline", lambda run: soon() if len(run._results) == 1 else far(run))
    monkeypatch.setattr(
        case_run,
        "evaluate",
        lambda metric, context, deadline: evaluate(
            metric, context, soon() if metric.name == "hang" else deadline
        ),
    )
    faulty = in_order(*replies)
    turns = project.turns(
        [{"input": "1", "ground_truth": "1"}, {"input": "b", **turn}, {"input": "3", "ground_truth": "3"}],
        lambda asked: faulty(asked) if asked.inputs[-1] == "b" else asked.inputs[-1],
        tools=[{"name": name} for name in ("boom", "hang", "echo")],
        evaluations=NUMERIC,
        claude={"max_turns": 3},
    )
    assert [turn.passed for turn in turns] == [True, False, True]
    assert reason in turns[1].reasons[0]


def test_a_model_may_recover_from_a_tool_that_raises(project):
    zero, fine = call("divide", a=1, b=0), call("divide", a=1, b=1)
    turns = project.turns(
        [{"input": "a", "ground_truth": "1"}, {"input": "b"}], zero, "1", zero, fine, "1",
        tools=[{"name": "divide"}], evaluations=NUMERIC,
    )  # fmt: skip
    assert all(turn.passed and "ZeroDivisionError" in turn.tool_invocations[0].error for turn in turns)


@pytest.mark.parametrize(("fault", "skipped"), [(Drop(), [False, False, True]), (Fail(500), [False] * 3)])
def test_only_lost_connections_skip_the_rest(project, fault, skipped):
    turns = project.turns([{"input": "a"}] * 3, fault)
    assert [turn.skipped for turn in turns] == skipped and not any(turn.passed for turn in turns)


def test_what_graders_see_and_cannot_change(project):
    project.file("tools.py", CODE)
    looks = [*grader("look"), *grader("look", name="again")]
    first, second, third = project.turns(
        [
            {"input": "a", "turn_program": 5, "evaluations": looks, "retrieval_context": ["r"]},
            {"input": "b", "evaluations": [*grader("boom", fail_on_error=True), *grader("look")]},
            {"input": "c"},
        ],
        call("echo", text="x"), "one", "two",
        tools=[{"name": "echo"}],
    )  # fmt: skip
    assert first.grader_details["again"] == [0, {"turn_program": "5"}, [], ["r"]]
    assert first.tool_invocations[0].args == {"text": "x"}
    assert (second.response, second.grader_details["look"]) == ("two", [1, {}, [["a", "one", 1]], None])
    assert third.skipped and "fail_on_error" in third.errors[0]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_subagents_calls_and_tokens_count(project, provider):
    agents = {"clerk": {"description": "Sums.", "prompt": "Add.", "tools": ["add"], "model": "haiku"}}
    (turn,) = project.turns(
        [{"input": "a", "expected_tools": ["Agent", {"name": "add", "args": {"a": 1}}]}],
        call("Agent", subagent_type="clerk", prompt="1+2"), call("add", a=1, b=2), "3", "three",
        model={"provider": provider, "name": "m"},
        tools=[{"name": "add"}, {"name": "divide"}],
        claude={"agents": agents},
    )  # fmt: skip
    child = project.server.requests[1]
    assert (child.tools, child.body["model"]) == (
        ["add"],
        "claude-haiku-4-5" if provider == "anthropic" else "m",
    )
    assert [(c.name, c.agent) for c in turn.tool_invocations] == [("Agent", None), ("add", "clerk")]
    assert turn.passed and turn.token_usage.total_tokens == 60


def test_claude_settings_on_our_own_loop(project):
    def model(asked):
        return Say("ok", input_tokens=100_000) if asked.body["model"] == "spare" else Fail(529)

    claude = {"fallback_model": "spare", "max_budget_usd": 0.5, "effort": "low", "disallowed_tools": ["add"]}
    turns = project.turns(
        [{"input": "a"}] * 3, model, model=ANTHROPIC, claude=claude, tools=[{"name": "add"}]
    )
    assert [turn.passed for turn in turns] == [True, False, False]
    assert "budget" in turns[2].errors[0] and turns[2].token_usage is None
    assert (project.server.requests[0].body["output_config"], project.server.requests[0].tools) == (
        {"effort": "low"},
        [],
    )


def test_no_report_holds_a_key(project):
    project.file("tools.py", CODE)
    report = project.run(
        call("leak"), f"It is {KEY}", Fail(401, f"Incorrect key {KEY}"),
        model={"provider": "openai", "name": "m"},
        tools=[{"name": "leak"}],
        test_cases=[{"turns": [{"input": "${OPENAI_API_KEY}"}, {"input": "b"}]}],
    )  # fmt: skip
    for form in ("json", "markdown", "junit"):
        assert KEY not in render(report, form) and "masked" in render(report, form)


def test_a_models_text_cannot_break_a_report(project):
    nasty = "```\n# Heading\n| a | b |\n<script>x</script> [a](b) ]]> \x1b[2J \ud83d \uffff"
    report = project.run(
        call(nasty, a=nasty), nasty,
        evaluations={"metrics": [{"metric": "equality"}]},
        test_cases=[{"name": "<b>\n# x", "input": "a", "ground_truth": "b", "expected_tools": ["add"]}],
    )  # fmt: skip
    page = MarkdownIt("commonmark").enable("table").render(render(report, "markdown"))
    assert (page.count("<h1>"), page.count("<table>")) == (1, 4)
    assert not any(mark in page for mark in ("<script>", "<b>", "<a ", "\x1b"))
    failure = ElementTree.fromstring(render(report, "junit").encode()).find("testsuite/testcase/failure")
    assert failure.get("message") == "turn 1: expected tool(s) not called in this turn: add"
    assert load_report(project.file("r.json", render(report, "json"))) == report
    with pytest.raises(InputError, match="format 2"):
        load_report(project.file("r.json", json.dumps({**report.document(), "format": 2})))


def test_a_script_stands_in_for_the_model_and_says_so(project):
    lines = [
        {"input": "a", "calls": [{"name": "add", "args": {"a": 1, "b": 2}}], "reply": "first"},
        {"input": "a", "reply": "second"},
        {"case": "other", "input": "b", "reply": "theirs"},
    ]
    script = project.file("script.json", json.dumps({"replies": lines}))
    cases = [
        {"document": "page", "turns": [{"input": text} for text in "aab"]},
        {"name": "other", "input": "b"},
    ]
    report = run_suite(
        project.load(model=ANTHROPIC, tools=[{"name": "add"}], test_cases=cases, script=script)
    )
    turns = [turn for case in report.results for turn in case.all_turns]
    assert [turn.response for turn in turns] == ["first", "second", None, "theirs"]
    assert turns[0].tool_invocations[0].result == 3 and "no reply" in turns[2].errors[0]
    assert report.environment == dict.fromkeys(("provider", "model", "backend"), "scripted")
    assert "Scripted model" in render(report, "markdown") and "(scripted model)" in render(report, "junit")
