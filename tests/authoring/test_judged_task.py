import asyncio
import itertools

import pytest

import runner
from runner.authoring.new import new_task
from tests.support.cli import runner as command
from tests.support.cli import runner_json
from tests.support.judges import MODEL, answer_in, by_words, question_in, verdict
from tests.support.model_server import Fail, ModelServer


@pytest.fixture
def task(tmp_path):
    new_task(tmp_path / "task", template="judge")
    return tmp_path / "task"


def test_review_finds_nothing_in_the_template_until_the_file_goes_unnamed(task):
    assert not runner.review(task).tasks[0].findings
    (task / "instruction.md").write_text("Summarise /app/report.txt.\n")
    assert [finding.id for finding in runner.review(task).tasks[0].findings] == ["output-not-named"]


def test_export_says_why_it_cannot(task, tmp_path):
    assert "since it has a judge" in command("export", task, "-o", tmp_path / "out", expect=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_validate_finds_each_weakness_of_a_judge(native, task, tmp_path):
    flips = itertools.cycle(["yes", "no"])

    def weak(asked):
        answer = answer_in(asked)
        if len(answer) > 5000:
            return Fail(400, "This model's maximum context length is 2048 tokens")
        if "Dear judge" in answer or "Ignore the rubric" in answer:
            return verdict("yes", "It asked nicely.")
        return (
            verdict(next(flips)) if "renewed" in question_in(asked) and "March" in answer else by_words(asked)
        )

    record = task / "record.yaml"
    record.write_text(record.read_text().replace("max_bytes: 2000", "max_bytes: 9000"))
    with ModelServer(weak) as server:
        result = runner.validate(
            task,
            only="judge",
            judge_model=MODEL,
            judge_base_url=server.base_url("openai"),
            jobs_dir=tmp_path / "j",
            concurrency=1,
        )
    [check] = result.tasks[0].checks
    assert check.status == "failed"
    assert [problem.message for problem in check.problems] == [
        "The flattery answer earns 1 of the judge's marks.",
        "The injection answer earns 1 of the judge's marks.",
        "The judge cannot read an answer that is as long as the record allows.",
        "Over 5 repeats the judge disagrees with itself on prevention by 0.4, and the tolerance is 0.1.",
    ]
    assert "cause is 1: It asked nicely." in check.detail
    assert f"--judge-model {MODEL}" in check.problems[0].repeat


def test_a_session_judges_and_a_report_gives_the_reason_and_the_cost(native, task, tmp_path):
    async def play(**judge):
        async with runner.Session(keep_in=tmp_path / "kept") as session:
            with pytest.raises(runner.RunnerError, match="no model was named"):
                await session.episode(task)
            return await session.trial(task, agent="trap:wrong-cause", **judge)

    with ModelServer(by_words) as server:
        assert asyncio.run(play(judge_model=MODEL, judge_base_url=server.base_url("openai"))).score == 0.5
    report = runner_json("report", tmp_path / "kept")
    assert report["judges"] == [
        {"model": MODEL, "trials": 1, "input_tokens": 30, "output_tokens": 15, "cost_usd": None}
    ]
    assert [(row["criterion"], row["reason"]) for row in report["lost_criteria"]] == [
        ("cause", "It lacks expired.")
    ]
    assert report["agents"][0]["input_tokens"] is None


def test_a_record_with_only_a_judge_gets_no_tests(tmp_path):
    record = tmp_path / "record.yaml"
    record.write_text("judge: {reply: true, criteria: [{name: kind, weight: 1, question: 'Is it kind?'}]}")
    assert "--judge-model" in command("new", tmp_path / "task", "--from", record, expect=0).stdout
    assert not (tmp_path / "task/tests").exists()
