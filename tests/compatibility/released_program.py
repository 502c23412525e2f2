"""A program written against the first release. It uses every public name, and is never edited.

Run it in a copy of `samples/format-1`.
"""

import asyncio

import runner


class Policy:
    async def run(self, instruction: str, sandbox: runner.Workbench) -> None:
        assert instruction and sandbox.step in ("a", "b")
        assert sandbox.seconds_left is None or sandbox.seconds_left > 0
        await sandbox.write_file("/app/answer.txt", "42\n")
        assert await sandbox.read_file("/app/answer.txt") == "42\n"
        done = await sandbox.exec("echo out; echo error >&2; exit 3", timeout=60)
        assert (done.exit_code, done.timed_out, done.out_of_memory) == (3, False, False)
        assert done.output == "out\nerror\n"
        sandbox.record("42", input_tokens=7, output_tokens=2, cost_usd=0.5, completion_token_ids=[4, 2])


class Outage:
    async def run(self, instruction: str, sandbox: runner.Workbench) -> None:
        raise runner.ProviderDown("The server is away.")


def jobs() -> None:
    job = runner.run("tasks/sum", agents=["oracle", "nop"], attempts=1, concurrency=2, job_name="program")
    assert isinstance(job, runner.Job) and (job.planned, job.problems) == (2, [])
    assert runner.load_job(job.dir).to_json() == job.to_json()
    assert job.to_dataframe().groupby("agent")["score"].mean().to_dict() == {"oracle": 1, "nop": 0}
    trial = job.trials[0]
    assert isinstance(trial, runner.TrialResult) and trial.dir.parent == job.dir
    assert (trial.task, trial.seed, trial.attempt, trial.agent) == ("sum", None, 1, "oracle")
    assert (trial.status, trial.error, trial.model, trial.usage) == ("graded", None, None, None)
    assert trial.to_json()["metrics"] == trial.metrics == {"written": 1, "right": 1}
    step = trial.steps[1]
    assert (step.name, step.status, step.stop, step.reward) == ("b", "graded", "finished", 1)
    assert (step.rewards, step.reasons, step.notes, step.tampering) == ({"right": 1}, [], [], [])


async def training() -> None:
    async with runner.Session(concurrency=2) as session:
        good, bad = await asyncio.gather(
            session.trial("tasks/sum", agent=Policy()), session.trial("tasks/sum", agent=Outage())
        )
    assert isinstance(good, runner.Rollout)
    assert (good.score, good.rewards) == (1, {"written": 1, "right": 1, "reward": 1})
    assert good.trajectories["b"]["steps"][-1]["metrics"]["completion_token_ids"] == [4, 2]
    usage, error = good.result.usage, bad.result.error
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.cost_usd) == (14, 0, 4, 1)
    assert (bad.score, error.phase, error.step, error.kind) == (None, "agent", "a", "ProviderDown")
    assert error.retryable and "away" in error.cause


def checking() -> None:
    validation = runner.validate("tasks/sum", only=["oracle", "nop"])
    assert isinstance(validation, runner.Validation) and validation.ok and validation.to_json()["ok"]
    assert validation.dir.is_dir() and validation.tasks[0].checks[0].status == "passed"
    assert {"task", "check", "status", "detail"} <= set(validation.to_dataframe())
    review = runner.review("tasks/sum", require="validated")
    assert isinstance(review, runner.Review) and review.ok and review.to_json()["ok"]
    assert review.tasks[0].status == "ready" and "status" in review.to_dataframe()


def errors() -> None:
    assert issubclass(runner.MachineError, runner.RunnerError) and runner.MachineError.exit_code == 3
    try:
        runner.run("no-such-task")
    except runner.RunnerError as error:
        assert isinstance(error, runner.InputError) and error.exit_code == 2
    else:
        raise AssertionError("A missing task was accepted.")


def grading() -> None:
    call = runner.ToolInvocation(name="subtract", args={"a": 5}, result="2", bytes=1)
    before = runner.PriorTurn("Take 3 from 5", "2", (call,))
    context = runner.GraderContext("Double it", "4", "4", prior_turns=(before,))
    result = runner.GraderResult(float(context.agent_response == context.ground_truth), reason="equal")
    assert (result.score, result.passed) == (1, None)
    assert context.prior_turns[0].tool_invocations[0].args == {"a": 5}


jobs()
asyncio.run(training())
checking()
errors()
grading()
print(runner.__version__)
