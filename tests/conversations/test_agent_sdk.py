"""The Claude Agent SDK's real executable, in a network namespace that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runner.records.test_report import load_report
from tests.support.model_server import KEY
from tests.support.needs import missing, need_claude_sdk

ROOT = Path(__file__).parents[2]
OFFLINE = ["unshare", "--user", "--map-root-user", "--net"]
CLERK = {"description": "Does sums.", "prompt": "You are the clerk.", "tools": ["add"], "model": "haiku"}
TOOLS = '''
import os, pathlib, signal

def end_process():
    """End the one process that this run has started."""
    for status in pathlib.Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\\nPPid:\\t{os.getpid()}\\n" in status.read_text():
                os.kill(int(status.parent.name), signal.SIGKILL)
        except OSError:
            pass
'''
# Imported with the tools. Only the second turn gets a near deadline, so a slow machine cannot fail the rest.
HURRY = """
import time
from runner.conversations.case_run import CaseRun, Deadline

CaseRun._deadline = lambda run: Deadline(time.monotonic() + (4 if len(run._results) == 1 else 300))
"""


@pytest.fixture(scope="module", autouse=True)
def sdk():
    need_claude_sdk()


def run(folder, turns, code=""):
    if not shutil.which("unshare") or subprocess.run([*OFFLINE, "true"]).returncode:
        missing("unshare cannot make a network namespace")
    agent = {
        "name": "sdk",
        "model": {"provider": "anthropic", "name": "claude-sonnet-4-6"},
        "instructions": "You are the lead.",
        "tools": [{"name": name} for name in ("add", "divide", "end_process")],
        "claude": {"backend": "sdk", "max_turns": 4, "agents": {"clerk": CLERK}},
        "execution": {"llm_timeout": 300},
        "test_cases": [{"turns": [{"input": text} for text in turns]}],
    }
    (folder / "agent.yaml").write_text(yaml.safe_dump(agent))
    (folder / "tools.py").write_text(TOOLS + code)
    (folder / "private.txt").write_text("not for the model")
    done = subprocess.run(
        [*OFFLINE, sys.executable, "-m", "tests.conversations.sdk_scenario", folder],
        cwd=ROOT,
        env={
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "CLAUDE_CODE_MAX_RETRIES": "0",
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert KEY not in seen["output"] and "Traceback" not in seen["output"], seen["output"]
    report = load_report(folder / "report.json")
    assert report.environment["backend"] == "sdk" and not list(folder.glob("runner-claude-*"))
    return report.results[0].turns, seen["requests"]


@pytest.mark.slow
def test_tools_subagents_and_faults(tmp_path):
    asks = [
        "direct",
        "delegate",
        "crash",
        "forever",
        "refused",
        "plain @private.txt",
        "kill",
        "plain",
        "plain",
    ]
    turns, requests = run(tmp_path, [f"ask-{ask}" for ask in asks])
    direct, delegated, crash, forever, refused, plain, killed, after, last = turns
    assert (direct.passed, direct.response, direct.tool_invocations[0].result) == (True, "3", 3)
    assert [(c.name, c.agent) for c in delegated.tool_invocations] == [("Agent", None), ("add", "clerk")]
    assert (delegated.response, direct.token_usage.total_tokens) == ("7", 30)
    assert delegated.token_usage.total_tokens == 60 and "seven" in delegated.tool_invocations[0].result
    assert "ZeroDivisionError" in crash.errors[0] and "max_turns" in forever.errors[0]
    assert "scripted refusal" in refused.errors[0] and plain.response == "9"
    assert "process was lost" in killed.errors[0] and "process was lost" in after.errors[0] and last.skipped
    assert set(requests[0]["tools"]) == {
        "Agent",
        *(f"mcp__agent__{n}" for n in ("add", "divide", "end_process")),
    }
    clerk = next(request for request in requests if "You are the clerk." in request["system"])
    assert [tool for tool in clerk["tools"] if "__" in tool] == ["mcp__agent__add"] and "haiku" in clerk[
        "model"
    ]
    assert "ask-direct" in "".join(requests[-1]["inputs"]) and "not for the model" not in json.dumps(requests)
    assert {request["key"] for request in requests} == {KEY}


@pytest.mark.slow
def test_cut_and_refused_replies_and_a_lost_server(tmp_path):
    turns, _ = run(tmp_path, ["ask-cut", "ask-decline", "ask-plain", "ask-drop", "ask-drop", "ask-plain"])
    assert [turn.passed for turn in turns] == [False, False, True, False, False, False]
    assert "token" in turns[0].errors[0] and "refused" in turns[1].errors[0] and turns[5].skipped


@pytest.mark.slow
def test_the_conversation_outlives_a_timeout(tmp_path):
    (_, hung, after), _ = run(tmp_path, ["ask-plain", "ask-hang", "ask-plain"], HURRY)
    assert (hung.errors, hung.response, after.response) == (["timeout"], None, "9")


def test_definitions_keep_none_and_empty_apart(project):
    from runner.conversations.agent_sdk_options import build_options

    agents = {"all": {**CLERK, "tools": None, "model": None}, "none": {**CLERK, "tools": []}, "some": CLERK}
    model = {"provider": "anthropic", "name": "m", "auth_provider": "bedrock"}
    suite = project.load(model=model, tools=[{"name": "add"}], claude={"agents": agents, "web_search": True})
    options = build_options(suite.config, "home")
    assert [agent.tools for agent in options.agents.values()] == [None, [], ["mcp__agent__add"]]
    assert (options.agents["all"].model, options.tools) == (None, ["WebSearch", "Agent"])
    assert (options.env["CLAUDE_CODE_USE_BEDROCK"], options.env["ANTHROPIC_API_KEY"]) == ("1", "")
