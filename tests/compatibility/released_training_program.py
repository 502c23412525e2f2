"""A program written against the second release. It uses the names that were new then, and is never edited.

Run it in a copy of `samples/stored-work-1`.
"""

import asyncio
import json
from pathlib import Path

import runner
from runner.integrations.trl import TrlTasks


def datasets() -> None:
    tasks = [{"name": "answer", "path": "tasks/answer"}]
    entry = {"name": "bench", "version": "2.0", "description": "One task", "tasks": tasks}
    Path("registry.json").write_text(json.dumps([entry]))
    (folder,) = runner.dataset("bench@2.0", registry_path="registry.json")
    assert folder.samefile("tasks/answer")


def flags() -> None:
    trial, _ = runner.load_job("jobs/cheated").trials
    (flag,) = trial.flags
    assert (trial.score, trial.score_as_graded, flag.kind, flag.step) == (0, 1, "tampering", "main")
    assert "cmp" in flag.detail


async def episodes() -> None:
    """Adds to a folder that an earlier session kept."""
    async with runner.Session(keep_in="jobs/kept") as session:
        opening = session.episode("tasks/answer", label="policy", tampering="report", keep_work=False)
        async with await opening as episode:
            assert isinstance(episode, runner.Episode) and isinstance(episode, runner.Workbench)
            assert "42" in episode.instruction
            assert (episode.step, episode.done, episode.rollout) == ("main", False, None)
            assert episode.seconds_left is None or episode.seconds_left > 0
            assert await episode.list_tools() == []
            await episode.write_file("/app/answer.txt", b"42\n")
            fork = await episode.fork(leave_processes=False)
            assert await fork.read_bytes("/app/answer.txt") == b"42\n"
            assert (await fork.exec("rm /app/answer.txt")).exit_code == 0
            await fork.close()
            episode.record("42", messages=[{"role": "user", "content": "Add 40 and 2."}], tools=[])
            step = await episode.submit()
            assert (step.reward, episode.done, episode.rollout.score) == (1, True, 1)
    job = runner.load_job("jobs/kept")
    assert [(one.attempt, one.score) for one in job.trials] == [(1, 1), (2, 0), (3, 1)]


def trl() -> None:
    """Calls the environment as TRL does."""
    with TrlTasks("tasks", session=runner.Session(), on_error="raise", most_output=4000) as tasks:
        (row,) = tasks.rows
        assert {"prompt", "task", "row", "seed"} <= set(row)
        environment = tasks.environment_factory()
        assert "42" in environment.reset(**row)
        asyncio.run(environment.write_file(path="/app/answer.txt", content="41\n"))
        asyncio.run(environment.bash(command="sed -i s/41/42/ answer.txt"))
        assert asyncio.run(environment.read_file(path="/app/answer.txt")) == "42\n"
        asyncio.run(environment.submit())
        assert environment.get_reward() == 1


datasets()
flags()
asyncio.run(episodes())
trl()
