import json
import os
import random
from pathlib import Path

import pytest

from runner.agents.trajectory import TrajectoryWriter
from runner.models.messages import ToolCall, read_call
from runner.records.trial import Usage

SECRET = 'sk-"quoted"-é'
USAGE = Usage(input_tokens=100, cached_tokens=40, output_tokens=10, cost_usd=0.5)


@pytest.fixture
def trajectory(tmp_path):
    trajectory = TrajectoryWriter(tmp_path, name="model", version="1", model="a/b", secrets=[SECRET])
    trajectory.user("Do it.")
    return trajectory


def saved(folder):
    return json.loads((folder / "trajectory.json").read_text(), parse_constant=pytest.fail)


def test_each_change_is_on_disk_at_once(trajectory, tmp_path):
    assert [step["message"] for step in saved(tmp_path)["steps"]] == ["Do it."]
    trajectory.reply("", calls=[read_call("1", "bash", '{"command": "ls"}')], usage=USAGE, logprobs=[-0.5])
    trajectory.result("1", "no such file", failed=True)
    step = saved(tmp_path)["steps"][1]
    assert step["tool_calls"] == [
        {"tool_call_id": "1", "function_name": "bash", "arguments": {"command": "ls"}}
    ]
    assert step["observation"]["results"][0]["content"] == "no such file"
    assert step["metrics"] == {
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "cached_tokens": 40,
        "cost_usd": 0.5,
        "logprobs": [-0.5],
    }
    trajectory.finish("turns")
    assert saved(tmp_path)["extra"] == {"stop_reason": "turns"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reply.txt", "trajectory.json"]


def test_subagents_are_embedded_linked_and_counted(trajectory, tmp_path):
    trajectory.reply("", calls=[ToolCall("1", "delegate", {})], usage=USAGE)
    trajectory.subagent("never spoke")
    child = trajectory.subagent("helper")
    child.reply(SECRET, usage=USAGE)
    assert saved(tmp_path)["final_metrics"]["total_cost_usd"] == 1.0
    trajectory.result("1", "done", subagent=child)
    document = saved(tmp_path)
    (embedded,) = document["subagent_trajectories"]
    (reference,) = document["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"]
    assert reference["trajectory_id"] == embedded["trajectory_id"]
    assert embedded["steps"][0]["message"] == "[masked]"


def test_odd_values_still_give_strict_json_with_no_secret(trajectory, tmp_path):
    calls = [ToolCall("1", "f", {SECRET: [SECRET, float("nan")]}), read_call("2", "f", '{"cut": ')]
    trajectory.reply("\ud800", calls=calls, logprobs=[float("-inf")])
    trajectory.result("never called", "stray")
    _, step, stray = saved(tmp_path)["steps"]
    assert step["tool_calls"][0]["arguments"] == {"[masked]": ["[masked]", "nan"]}
    assert step["tool_calls"][1]["extra"] == {"raw_arguments": '{"cut": '}
    assert (step["message"], stray["source"], stray["step_id"]) == ("?", "system", 3)


def test_one_unknown_cost_makes_the_total_unknown(trajectory):
    trajectory.reply("a", usage=USAGE)
    trajectory.reply("b", usage=Usage(input_tokens=1))
    assert "total_cost_usd" not in trajectory.document()["final_metrics"]


def test_a_continued_conversation_counts_only_its_own_step(trajectory, tmp_path):
    trajectory.reply("first", usage=USAGE)
    trajectory.continued(tmp_path / "next").reply("second", usage=USAGE)
    document = saved(tmp_path / "next")
    assert [step.get("is_copied_context") for step in document["steps"]] == [True, True, None]
    assert document["final_metrics"]["total_cost_usd"] == 0.5


def test_the_final_reply_is_saved_without_thinking_or_secrets(trajectory, tmp_path):
    trajectory.reply(f"<think>41?</think>42 {SECRET}")
    trajectory.subagent("helper").reply("43")
    trajectory.finish("finished")
    assert (tmp_path / "reply.txt").read_text() == "42 [masked]"
    later = trajectory.continued(tmp_path / "next")
    later.reply("Perhaps 44.", calls=[ToolCall("1", "bash", {})])
    later.finish("turns")
    assert (tmp_path / "next/reply.txt").read_text() == ""


def no_links(*_):
    raise PermissionError


@pytest.mark.parametrize("link", [os.link, no_links])
def test_the_file_is_whole_after_any_changes_and_at_each_rename(trajectory, tmp_path, monkeypatch, link):
    rename, draw, speakers = Path.replace, random.Random(1), [trajectory]
    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(Path, "replace", lambda *paths: saved(tmp_path) and rename(*paths))
    for _ in range(120):
        speaker, call, text = draw.choice(speakers), str(draw.randrange(4)), "é" * draw.randrange(900)
        if (kind := draw.random()) < 0.05:
            speakers.append(trajectory.subagent("helper"))
        elif kind < 0.5:
            speaker.reply(text, calls=[ToolCall(call, "bash", {})], usage=USAGE)
        else:
            speaker.result(call, text, subagent=speakers[-1] if kind > 0.9 else None)
        assert saved(tmp_path) == trajectory.document()
    trajectory.finish("finished")
    assert saved(tmp_path) == trajectory.document() and "  " not in (tmp_path / "trajectory.json").read_text()


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="only Linux counts what a process writes")
@pytest.mark.parametrize(("delegating", "most"), [(False, 2.5), (True, 20)])
def test_what_is_written_is_in_proportion_to_the_file(trajectory, tmp_path, delegating, most):
    def written():
        return int(Path("/proc/thread-self/io").read_text().split("wchar:")[1].split()[0])

    before, child = written(), trajectory.subagent("helper") if delegating else None
    for turn in range(100):
        for speaker in filter(None, [trajectory, child]):
            speaker.reply("", calls=[ToolCall("1", "bash", {})], prompt_token_ids=range(100 * turn))
            speaker.result("1", "done")
    trajectory.finish("finished")
    assert written() - before < most * (tmp_path / "trajectory.json").stat().st_size
