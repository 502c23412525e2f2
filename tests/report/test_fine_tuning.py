"""`runner trajectories`: stored trials as conversations."""

import json

import pytest
from typer.testing import CliRunner

from runner.agents.trajectory import TrajectoryWriter
from runner.cli.trajectories import app
from runner.job.rollout import KeptJob
from runner.models.messages import ToolCall
from runner.records import store
from runner.records.trial import Flag, StepResult, TrialResult, step_folder

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": {"command": "ls"}}}


@pytest.fixture
def job(tmp_path):
    return KeptJob(tmp_path / "job")


def trial(job, steps=("main",), tools=(), **fields):
    """Store a trial. Returns a writer for its first step, and each step's folder of logs."""
    folder = store.new_trial_folder(job.folder, "task")
    fields = {"status": "graded", "score": 1, "seed": 7, **fields}
    job.add(
        folder, TrialResult(task="task", agent="a", steps=[StepResult(name=one) for one in steps], **fields)
    )
    logs = [step_folder(folder, name, len(steps)) / "agent" for name in steps]
    return TrajectoryWriter(logs[0], name="a", version="1", tools=tools), logs


def export(job, *flags):
    file = job.folder.parent / "out.jsonl"
    done = CliRunner().invoke(app, [str(job.folder), "-o", str(file), *flags], catch_exceptions=False)
    return [json.loads(line) for line in file.read_text().splitlines()], " ".join(done.output.split())


def texts(row):
    return [(one["role"], one["content"]) for one in row["messages"]]


def test_a_conversation_has_its_calls_tools_score_and_token_ids(job):
    writer, _ = trial(job, tools=TOOLS)
    writer.system("Be brief.")
    writer.user("Go\u2028on.")
    ids = {"prompt_token_ids": [1], "completion_token_ids": [2], "logprobs": [-0.5]}
    writer.reply("", calls=[ToolCall("1", "bash", {"command": "ls"})], reasoning="Look.", **ids)
    writer.result("1", "a.txt")
    writer.reply("Done.")
    (row,), _ = export(job)
    assert row["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go\u2028on."},
        {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "name": "bash", "content": "a.txt"},
        {"role": "assistant", "content": "Done."},
    ]
    assert [row[key] for key in ("tools", "task", "seed", "score", "tokens")] == [TOOLS, "task", 7, 1, [ids]]
    (row,), _ = export(job, "--text-arguments")
    assert row["messages"][2]["tool_calls"][0]["function"]["arguments"] == '{"command": "ls"}'


def test_flagged_unscored_low_and_damaged_trials_are_left_out_and_counted(job):
    flags = [Flag(kind="suspect_changes", step="main", detail="")]
    for seed, fields in enumerate(
        [{}, {"flags": flags}, {"score": 0.5}, {"score": None, "status": "error"}, {}]
    ):
        writer, logs = trial(job, seed=seed, **fields)
        writer.user("Go.")
        writer.reply("Done.")
    (logs[0] / "trajectory.json").write_text("{")
    trial(job, seed=5)
    rows, said = export(job, "--min-score", "1")
    assert [row["seed"] for row in rows] == [0]
    for reason in ("flagged", "under --min-score", "with no score", "with a damaged", "with no conversation"):
        assert f"1 {reason}" in said
    rows, _ = export(job, "--include-flagged")
    assert [(row["seed"], row["flags"]) for row in rows] == [(0, []), (1, ["suspect_changes"]), (2, [])]
    with pytest.raises(Exception, match="no conversation to write"):
        export(job, "--min-score", "2")
    assert len((job.folder.parent / "out.jsonl").read_text().splitlines()) == 3


def test_a_resumed_conversation_is_one_row_and_a_compaction_begins_another(job):
    writer, logs = trial(job, steps=("a", "b"))
    writer.system("S")
    writer.user("First.")
    writer.reply("One.")
    later = writer.continued(logs[1])
    later.user("Second.")
    later.reply("Two.")
    later.compacted("Summary.")
    later.reply("Three.")
    assert [texts(row) for row in export(job)[0]] == [
        [
            ("system", "S"),
            ("user", "First."),
            ("assistant", "One."),
            ("user", "Second."),
            ("assistant", "Two."),
        ],
        [("system", "S"), ("user", "Summary."), ("assistant", "Three.")],
    ]


def test_a_classes_text_and_call_are_one_reply_and_its_tools_are_inferred(job):
    writer, _ = trial(job)
    writer.user("Go.")
    writer.reply("I will look.")
    writer.reply("", calls=[ToolCall("1", "bash", {"command": "ls"})])
    (row,), _ = export(job)
    assert row["messages"][1:] == [{"role": "assistant", "content": "I will look.", "tool_calls": [CALL]}]
    assert row["tools"][0]["function"]["parameters"]["properties"] == {"command": {"type": "string"}}


def test_recorded_messages_take_the_place_of_the_steps(job):
    writer, _ = trial(job)
    writer.user("Not what the model saw.")
    seen = [{"role": "user", "content": "Go."}]
    writer.reply("`ls`", messages=seen)
    writer.reply("", calls=[ToolCall("1", "bash", {"command": "ls"})])
    seen += [{"role": "assistant", "content": "`ls`"}, {"role": "user", "content": "a.txt"}]
    writer.reply("Done.", messages=seen)
    seen[0]["content"] = "Afresh."
    writer.reply("Again.", messages=seen[:1])
    assert [texts(row) for row in export(job)[0]] == [
        [("user", "Go."), ("assistant", "`ls`"), ("user", "a.txt"), ("assistant", "Done.")],
        [("user", "Afresh."), ("assistant", "Again.")],
    ]
