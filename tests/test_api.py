import asyncio
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest

import runner
from tests.support import cli
from tests.support.bundles import OFFLINE, write_task

pytestmark = pytest.mark.usefixtures("native")


def test_every_public_name_is_there():
    assert all(getattr(runner, name).__name__ == name for name in runner.__all__)


def test_run_and_load_job(tmp_path):
    job = runner.run(
        write_task(tmp_path / "task"), agents=["oracle", "nop"], seeds=range(2), jobs_dir=tmp_path
    )
    frame = runner.load_job(job.dir).to_dataframe()
    assert frame.groupby("agent")["score"].agg(list).to_dict() == {"oracle": [1, 1], "nop": [0, 0]}
    with pytest.raises(runner.InputError, match="not a job folder"):
        runner.load_job(tmp_path)


class Waiter:
    """Answers, then waits on the caller's own loop."""

    def __init__(self):
        self.arrived, self.released, self.cancelled = asyncio.Event(), asyncio.Event(), False

    def __len__(self):
        return 0  # Like an empty buffer it is false, and must not be taken for no agent at all.

    async def run(self, instruction, sandbox):
        self.sandbox = sandbox
        sandbox.record("42", completion_token_ids=[7], logprobs=[-0.1])
        await sandbox.exec("echo 42 > answer.txt")
        self.arrived.set()
        try:
            await self.released.wait()
        except asyncio.CancelledError:
            self.cancelled = True
            raise


def test_a_session_runs_trials_at_once_and_keeps_nothing(backend, tmp_path, monkeypatch):
    task, scratch = write_task(tmp_path / "task"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    async def main():
        handler, agents = signal.getsignal(signal.SIGINT), [Waiter() for _ in range(3)]
        async with runner.Session(concurrency=3, backend=backend.name) as session:
            trials = [asyncio.create_task(session.trial(task, agent=agent)) for agent in agents]
            await asyncio.gather(*(agent.arrived.wait() for agent in agents))
            assert signal.getsignal(signal.SIGINT) == handler
            trials[0].cancel()
            with pytest.raises(asyncio.CancelledError):
                await trials[0]
            with pytest.raises(runner.RunnerError):
                await agents[0].sandbox.exec("true")
            for agent in agents[1:]:
                agent.released.set()
            rollouts = [*await asyncio.gather(*trials[1:]), await session.trial(task, agent="nop")]
        assert agents[0].cancelled
        return rollouts

    rollouts = asyncio.run(main())
    assert [rollout.rewards for rollout in rollouts] == [{"reward": 1}, {"reward": 1}, {"reward": 0}]
    assert rollouts[0].trajectories["main"]["steps"][1]["metrics"]["completion_token_ids"] == [7]
    assert not list(scratch.iterdir())


def test_a_session_keeps_trials_if_asked_and_ends_an_agent_at_its_deadline(tmp_path):
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + "[agent]\ntimeout_sec = 3"})
    agent = Waiter()

    async def main():
        async with runner.Session(keep_in=tmp_path / "kept") as session:
            return await session.trial(task, agent=agent)

    result = asyncio.run(main()).result
    assert (result.status, result.steps[0].stop) == ("graded", "timeout")
    # On a loaded machine the deadline can come before the answer.
    assert result.score == 1 or not agent.arrived.is_set()
    assert list((tmp_path / "kept").glob("*/result.json")) == [result.dir / "result.json"]


def test_a_session_takes_a_numpy_seed_and_follows_a_relative_path(tmp_path, monkeypatch):
    write_task(tmp_path / "right/task")
    write_task(tmp_path / "wrong/task", {"solution/solve.sh": "true"})

    async def trial_in(session, folder):
        monkeypatch.chdir(tmp_path / folder)
        return (await session.trial("task", seed=numpy.int64(7))).result

    async def main():
        async with runner.Session() as session:
            return [await trial_in(session, folder) for folder in ("right", "wrong")]

    assert [(one.seed, one.score) for one in asyncio.run(main())] == [(7, 1), (7, 0)]


def test_a_session_asks_for_the_solutions_variables_only_for_the_solution(tmp_path):
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + '[solution.env]\nKEY = "${NOT_SET_HERE}"'})

    async def main():
        async with runner.Session() as session:
            assert (await session.trial(task, agent="nop")).score == 0
            with pytest.raises(runner.InputError, match="NOT_SET_HERE"):
                await session.trial(task)
            with pytest.raises(runner.InputError, match="takes no model"):
                await session.trial(task, agent="nop", model="p/m")

    asyncio.run(main())


def test_a_limit_of_zero_is_refused_and_not_taken_for_none(tmp_path):
    with pytest.raises(runner.InputError, match="max-turns"):
        runner.run(write_task(tmp_path / "task"), models="p/m", max_turns=0, jobs_dir=tmp_path)


@pytest.mark.slow
def test_the_training_example_learns():
    example = Path(__file__).parents[1] / "examples/training_loop.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert printed.count("over 8 trials") == 5 and printed.endswith("It prefers: sort -n | tail -n 1\n")


@pytest.mark.slow
def test_the_search_example_keeps_the_best_fork():
    example = Path(__file__).parents[1] / "examples/best_of_n.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert [line[0] for line in printed.splitlines()[:6]] == list("001001")
    assert printed.endswith("The best line scores 1.0\n")


def test_run_takes_agent_objects_as_a_session_does(native, tmp_path):
    @dataclass
    class Writer:
        answer: int

        async def run(self, instruction, sandbox):
            await sandbox.exec(f"echo {self.answer} > /app/answer.txt")

    task, jobs = write_task(tmp_path / "task"), tmp_path / "jobs"
    job = runner.run(task, agents=[Writer(42), Writer(41), "nop"], jobs_dir=jobs)
    assert [trial.score for trial in job.trials] == [1, 0, 0]
    assert runner.run(task, agents=Writer(42), jobs_dir=jobs).trials[0].score == 1
    assert "agent object, which was not saved" in cli.runner("resume", job.dir, expect=2).stderr
    with pytest.raises(runner.InputError, match="needs a method"):
        runner.run(task, agents=[42], jobs_dir=jobs)
