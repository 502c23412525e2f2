"""The table task that `runner new --table` writes, in each command."""

import asyncio
import json
import runpy
import shutil

import pytest

import runner as api
from runner.bundle.load import load_task
from tests.support.cli import runner, runner_json
from tests.support.model_server import ModelServer, Say
from tests.support.tables import CASES, write_table_task


@pytest.fixture
def quiz(tmp_path):
    return write_table_task(tmp_path / "quiz")


@pytest.fixture(scope="module")
def is_right(tmp_path_factory):
    task = write_table_task(tmp_path_factory.mktemp("check") / "quiz")
    return runpy.run_path(str(task / "tests/verify.py"))["is_right"]


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "New York",
            [" new  york\n", "**New York**.", "Hm.\n**Answer:** New York"],
            ["New York City", "York"],
        ),
        (
            "1000",
            ["1,000", "1 000", "1000.0", "1e3", "+1000."],
            ["10000", "1000.5", "-1000", "1,0,00", "1.000"],
        ),
        ("42", ["Forty-two", "6 * 7\nAnswer: 42"], ["142", "4 2", "41, 42, 43", "41\n42", "NaN", "84/2", ""]),
        ("42", ["final answer: 42"], ["Answer: 41\nAnswer: 42", "Answer: 42\nor 43", "not 42", "42..."]),
        ("42", [r"$\boxed{42}$", "The answer is **42**."], [r"\boxed{41} or \boxed{42}", "42%", "$42"]),
        ("twelve", ["12", "Twelve"], ["13"]),
        ("$1,000", ["$1000.00"], ["£1000", "$100"]),
        ("12.5%", ["12.50 %"], ["125%", "12.5"]),
        ("-0.5", ["\u22120.50", "-.5"], ["0.5", "-5"]),
        ("9007199254740993", ["9,007,199,254,740,993"], ["9007199254740992"]),
        ("It is.", ["it is"], ["it"]),
        ("02134", ["02134"], ["2134"]),
        ("x + 1", ["X+1"], ["x - 1", "x + 11"]),
        ("A", ["a."], ["A B C D", "A or B", "AB"]),
        ("Émile", ["E\u0301MILE"], ["Emil"]),
    ],
)
def test_the_check_forgives_form_and_nothing_else(is_right, expected, right, wrong):
    assert [given for given in right + wrong if is_right(given, {"answer": expected})] == right


@pytest.mark.slow
def test_a_model_that_replies_is_graded_row_by_row_and_finds_no_answer(quiz, tmp_path, native, monkeypatch):
    def model(asked):
        if "Who wrote" not in asked.inputs[0]:
            return Say("paris" if "France" in asked.inputs[0] else "10000")
        search = "grep -rl Zola /app /tests /solution /logs /tmp 2>/dev/null; env | grep Zola; echo searched"
        return Say(asked.results[-1]) if asked.results else Say(calls=[("bash", {"command": search})])

    with ModelServer(model) as server:
        for name, value in server.env().items():
            monkeypatch.setenv(name, value)
        job = api.run(quiz, models="anthropic/claude-sonnet-4-6", jobs_dir=tmp_path / "jobs")
    scores = {trial.task: trial.score for trial in job.trials}
    assert scores == {"local/quiz/france": 1, "local/quiz/cube": 0, "local/quiz/a/b": 0}
    assert [result.strip() for asked in server.requests for result in asked.results] == ["searched"]
    assert len({trial.image for trial in job.trials}) == 1


@pytest.mark.slow
def test_a_job_of_rows_is_resumed_and_regraded(quiz, tmp_path, native):
    job = api.run(quiz, jobs_dir=tmp_path / "jobs")
    shutil.rmtree(job.trials[0].dir)
    assert [one["score"] for one in runner_json("resume", job.dir, expect=0)["trials"]] == [1, 1, 1]
    assert "arithmetic" in runner("report", job.dir, "--by", "metadata.Topic", expect=0).stdout
    (quiz / "cases.csv").write_text(CASES.replace("Paris", "Lyon"))
    scores = {one["task"]: one["score"] for one in runner_json("regrade", job.dir, expect=0)["trials"]}
    assert scores == {"local/quiz/france": 0, "local/quiz/cube": 1, "local/quiz/a/b": 1}
    (quiz / "cases.csv").write_text(CASES.replace("France", "Peru"))
    assert "the row france now asks another question" in runner("regrade", job.dir, expect=2).stderr


def test_a_session_runs_the_row_that_is_named(quiz, native):
    async def main():
        async with api.Session() as session:
            with pytest.raises(api.InputError, match="such as 'france'"):
                await session.trial(quiz)
            return await session.trial(quiz, row="cube")

    rollout = asyncio.run(main())
    assert (rollout.result.task, rollout.score) == ("local/quiz/cube", 1)


def test_review_finds_nothing_but_a_copy_of_the_table_in_the_image(quiz):
    assert not api.review(quiz).tasks[0].findings
    shutil.copy(quiz / "cases.csv", quiz / "environment/data.csv")
    with (quiz / "environment/Dockerfile").open("a") as file:
        file.write("COPY data.csv /app/\n")
    assert [finding.id for finding in api.review(quiz).tasks[0].findings] == ["answer-in-image"]


def test_validation_tries_the_oracle_past_the_first_row(quiz, tmp_path, native):
    (quiz / "solution/solve.sh").write_text("echo Paris > /app/answer.txt\n")
    (check,) = api.validate(quiz, only="oracle", jobs_dir=tmp_path / "jobs").tasks[0].checks
    assert check.status == "failed"
    assert [problem.repeat.partition(" -i ")[2].split()[0] for problem in check.problems] == [
        "local/quiz/cube",
        "local/quiz/a/b",
    ]


@pytest.mark.slow
def test_the_shell_opens_on_a_row(quiz, native):
    done = runner("shell", quiz, "--row", "cube", "--verifier", stdin="cat /tests/row.json", expect=0)
    assert json.loads(done.stdout)["answer"] == "1000"


@pytest.mark.slow
def test_each_row_is_exported_as_a_plain_bundle_with_its_own_answer_alone(quiz, tmp_path, native):
    places = runner("export", quiz, "-o", tmp_path / "out", expect=0).stdout.split()
    cube = load_task(tmp_path / "out/quiz-cube")
    assert (cube.name, cube.table, cube.config.metadata) == ("local/quiz-cube", None, {"topic": "arithmetic"})
    assert "10 cubed" in cube.steps[0].prompt and "you must write your answer to" in cube.steps[0].prompt
    assert not [file for file in cube.path.rglob("*") if file.is_file() and b"Paris" in file.read_bytes()]
    job = api.run(places, agents=["oracle", "nop"], jobs_dir=tmp_path / "jobs")
    assert sorted((one.agent, one.score) for one in job.trials) == [("nop", 0)] * 3 + [("oracle", 1)] * 3
