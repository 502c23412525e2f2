import html
import json
import os
import signal
import socket
import subprocess
import threading
from xml.etree import ElementTree

import pytest

from tests.support.cli import RUNNER, runner
from tests.support.model_server import KEY, Hang, ModelServer

AGENT = """
name: Demo Agent!
model: {provider: openai, name: m}
instructions: Be brief.
tools: [{name: subtract}]
evaluations: {metrics: [{metric: numeric}]}
test_cases:
  - name: right
    turns: [{input: a, ground_truth: 2, expected_tools: [{name: subtract, args: {a: 5}}]}]
  - name: wrong
    turns: [{input: a, ground_truth: 2}, {input: b, ground_truth: 3}, {input: c}]
"""
SCRIPT = """
replies:
  - {input: a, calls: [{name: subtract, args: {a: 5, b: 3}}], reply: 2}
  - {reply: "4 \\e[2J"}
"""
SCRIPTED = ("test", "--script", "script.yaml")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "agent.yaml").write_text(AGENT)
    (tmp_path / "script.yaml").write_text(SCRIPT)
    return tmp_path


def test_the_html_report_shows_a_models_markup_as_text(folder):
    reply = "```\n</pre><script>alert(1)</script> ![x](http://a.test/)"
    (folder / "script.yaml").write_text(json.dumps({"replies": [{"reply": reply}]}))
    (folder / "agent.yaml").write_text(AGENT.replace("Demo Agent!", "a</title><img src=x>"))
    runner(*SCRIPTED, "-o", "report.HTML", cwd=folder, expect=1)
    page = (folder / "report.HTML").read_text()
    assert page.startswith("<!doctype html>") and "<table>" in page and html.escape(reply) in page
    assert "<script" not in page and "<img" not in page


def test_the_console_and_the_saved_reports(folder):
    lines = runner(*SCRIPTED, "--output", "new/junit.xml", cwd=folder, expect=1).stdout.splitlines()
    assert lines[0] == "Running 2 test cases with parallel_test_cases=1" and "Scripted model" in lines[1]
    assert lines[2:6] == [
        "  ✓ right (1 turn)",
        "    turn 1: ✓ numeric=1.0  tools=[subtract(a=5, b=3)]",
        "  ✗ wrong (3 turns, 2 passed, 1 failed)",
        "    turn 2: ✗ numeric=0.0  expected 3, got 4 (outside absolute_tolerance=1e-06)",
    ]
    assert lines[7].startswith("1/2 passed (50%)   3 turns passed (1 with nothing checked), 1 failed")
    saved = sorted((folder / "results/demo-agent").iterdir())
    assert lines[8:] == [f"Saved {path}" for path in saved] and [p.suffix for p in saved] == [".json", ".md"]
    assert ElementTree.parse(folder / "new/junit.xml").getroot().get("failures") == "1"


def test_json_is_alone_on_standard_output_and_unchecked_turns_are_marked(folder):
    (folder / "tools.py").write_text("print('loading')\ndef subtract(a, b): return print('working') or a - b")
    done = runner(*SCRIPTED, "--json", "-v", "--output", "r.md", cwd=folder, expect=1)
    assert json.loads(done.stdout)["summary"]["turns_unchecked"] == 1
    assert all(text in done.stderr for text in ("loading", "working", "turn 3: ✓ nothing checked"))
    assert "Turn 3: PASSED (nothing checked)" in (folder / "r.md").read_text()


def test_quiet_verbose_limit_and_an_unwritable_history(folder):
    assert "reply: 4 \\x1b[2J" in runner(*SCRIPTED, "-v", cwd=folder).stdout
    (folder / "results").rename(folder / "old")
    (folder / "results").touch()
    done = runner(
        *SCRIPTED, "-q", "--limit", 1, "--output", "r.txt", "--format", "markdown", cwd=folder, expect=0
    )
    (line,) = done.stdout.splitlines()
    assert line.startswith("1/1 passed (100%)") and "[scripted model]" in line
    assert "warning: the report was not saved" in done.stderr
    assert (folder / "r.txt").read_text().startswith("# Test Report: Demo Agent!")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["test"], 2, "OPENAI_API_KEY is not set"),
        (["test", "absent.yaml"], 2, "does not exist"),
        ([*SCRIPTED, "--timeout", "nan"], 2, "llm_timeout"),
        ([*SCRIPTED, "--output", "agent.yaml/r.json"], 3, "cannot be written"),
    ],
)
def test_exit_codes(folder, arguments, code, said):
    assert said in runner(*arguments, cwd=folder, expect=code).stderr


@pytest.mark.parametrize("name", ["agent.yaml", "cases.json", "script.yaml"])
def test_the_report_never_replaces_a_file_that_the_run_reads(folder, name):
    (folder / "agent.yaml").write_text(AGENT.partition("test_cases:")[0] + "test_cases_file: cases.json")
    (folder / "cases.json").write_text('[{"input": "a"}]')
    before = (folder / name).read_text()
    assert "would overwrite" in runner(*SCRIPTED, "--output", name, cwd=folder, expect=2).stderr
    assert (folder / name).read_text() == before


def test_asserted_arguments_are_shown_when_the_name_matches_as_a_substring(folder):
    agent = AGENT.replace("subtract, args", "tract, args") + "execution: {tool_name_match: substring}"
    (folder / "agent.yaml").write_text(agent)
    assert "tools=[subtract(a=5, b=3)]" in runner(*SCRIPTED, "--limit", 1, cwd=folder, expect=0).stdout


@pytest.mark.slow
def test_a_dead_server(folder):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://user:{KEY}@127.0.0.1:{not_listening.getsockname()[1]}/v1"
        env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "another-key"}
        done = runner("test", "--parallel-test-cases", 2, cwd=folder, env=env, expect=1)
    assert "cannot reach the model" in done.stdout and "3 failed, 1 skipped" in done.stdout
    assert KEY not in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_the_cases_that_ended(folder, number):
    reached = threading.Event()

    def model(asked):
        if asked.inputs[-1] != "b":
            return "2"
        reached.set()
        return Hang()

    with ModelServer(model) as server:
        command = [*RUNNER, "test", "-q", "--output", "r.json", "--timeout", "600"]
        with subprocess.Popen(command, cwd=folder, env=os.environ | server.env()) as process:
            assert reached.wait(120)
            process.send_signal(number)
    report = json.loads((folder / "r.json").read_text())
    assert (process.returncode, report["interrupted"], len(report["results"])) == (130, True, 1)
