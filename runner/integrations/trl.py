"""Tasks as environments for TRL's `GRPOTrainer`. `TrlTasks` is part of the Python API."""

import asyncio
import os
import threading
import warnings
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Self, TypeVar, Unpack

from runner.agents.shell import cut_in_the_middle
from runner.agents.tools.sandbox import MOST_OUTPUT, command_report
from runner.authoring.export.instance import reads_reply
from runner.bundle.task import Task
from runner.common.errors import InputError, RunnerError, RunnerWarning
from runner.job.episode import Episode
from runner.job.selection import bundles_of, select_tasks
from runner.job.session import Session, SessionSettings
from runner.job.settings import job_settings
from runner.trial.spec import default_seed

T = TypeVar("T")
Place = str | os.PathLike[str]
COMMAND_SECONDS = 120
# TRL shows an environment only the tool calls, so a right reply would otherwise score 0.
WRITE_THE_REPLY = "\n\nOnly files are graded here, so write your reply to /logs/agent/reply.txt."


class TrlTasks:
    """A dataset of tasks and seeds, and the environments in which a trainer's model attempts them.

    Use it in a `with` block, which holds a `Session` open on a thread of its own.
    """

    def __init__(
        self,
        paths: Place | Iterable[Place],
        *,
        seeds: Iterable[int] | None = None,
        session: Session | None = None,
        on_error: Literal["skip", "raise"] = "skip",
        most_output: int = MOST_OUTPUT,
        **settings: Unpack[SessionSettings],
    ) -> None:
        if on_error not in ("skip", "raise"):
            raise InputError(f"on_error is {on_error!r}. Give 'skip' or 'raise'.")
        if most_output < 2:
            raise InputError(f"most_output is {most_output}. Give a number of bytes, such as 4000.")
        self._session, self._settings = session or Session(), settings
        self._on_error, self._most_output = on_error, most_output
        self._loop: asyncio.AbstractEventLoop | None = None
        places = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        job = job_settings({"paths": places, "seeds": None if seeds is None else list(seeds)})
        tasks = list(select_tasks(job).values())
        self.rows = _rows(tasks, job.seeds)
        self._graded_on_reply = {str(task.path) for task in bundles_of(tasks) if _grades_reply(task)}

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="runner session", daemon=True)
        self._thread.start()
        try:
            self._start(self._session.__aenter__()).result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        assert self._loop
        try:
            self._start(self._session.__aexit__()).result()
        finally:
            loop, self._loop = self._loop, None
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()

    def dataset(self) -> Any:
        """`rows` as a `datasets.Dataset`, for `train_dataset`."""
        from datasets import Dataset

        return Dataset.from_list(self.rows)

    def environment_factory(self) -> "TaskEnvironment":
        return TaskEnvironment(self)

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._loop is None:
            work.close()
            raise InputError("The tasks are not open. Train inside `with TrlTasks(...) as tasks`.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _grades_reply(task: Task) -> bool:
    return bool(task.record.judge and task.record.judge.reply) or any(map(reads_reply, task.steps))


def _rows(tasks: list[Task], seeds: Sequence[int] | None) -> list[dict[str, Any]]:
    rows = []
    for task in tasks:
        if task.environment.mcp_servers:
            raise InputError(f"{task.name} needs MCP tools, which TRL's environments lack. Leave it out.")
        for seed in [*seeds] if seeds and task.seeded else [default_seed(task)]:
            # TRL adds to the last message what `reset` returns.
            prompt = [{"role": "user", "content": ""}]
            rows.append(
                {"prompt": prompt, "task": str(task.path), "row": task.row and task.row.id, "seed": seed}
            )
    return rows


class TaskEnvironment:
    """One rollout after another. TRL offers each public method as a tool, described by its docstring.

    The tools are async, since TRL then runs those of a batch at the same time.
    """

    def __init__(self, tasks: TrlTasks) -> None:
        self._tasks = tasks
        self._episode: Episode | None = None
        # Why there is no episode.
        self._failure = "reset() was not called."
        # What follows each instruction.
        self._ending = ""

    def reset(self, task: str, seed: int | None = None, row: str | None = None, **_: object) -> str:
        tasks, last, self._episode = self._tasks, self._episode, None
        if last:
            tasks._start(last.close()).result()
        try:
            opening = tasks._session.episode(task, row=row, seed=seed, label="trl", **tasks._settings)
            self._episode = tasks._start(opening).result()
        except RunnerError as error:
            if isinstance(error, InputError) or tasks._on_error == "raise":
                raise
            self._failure = f"{task}: {error}"
            return "This task could not be set up. Do nothing."
        self._ending = WRITE_THE_REPLY if task in tasks._graded_on_reply else ""
        return self._episode.instruction + self._ending

    def get_reward(self) -> float | None:
        """Grade what is left. None for an error: TRL gives such a rollout no advantage."""
        cause = self._failure
        if episode := self._episode:
            while not episode.rollout:
                self._tasks._start(episode.submit()).result()
            result = episode.rollout.result
            if result.score is not None:
                return result.score
            if not result.error:
                raise InputError(f"{result.task} gives several rewards and no score. Choose a reward_key.")
            cause = f"{result.task}: {result.error.cause}"
        if self._tasks._on_error == "raise":
            raise RunnerError(f"A rollout has no reward. {cause}")
        warnings.warn(f"A rollout has no reward. {cause}", RunnerWarning, stacklevel=1)
        return None

    async def bash(self, command: str) -> str:
        """Run a command in a new bash shell, in the task's working directory, and get its output.

        Args:
            command: The command. Files persist between calls, but `cd` and variables do not.
        """
        done = await self._wait(self._open().exec(command, timeout=COMMAND_SECONDS))
        return cut_in_the_middle(command_report(done, COMMAND_SECONDS), self._tasks._most_output)

    async def read_file(self, path: str) -> str:
        """Read a text file. A long one is cut in the middle.

        Args:
            path: The file's path.
        """
        return cut_in_the_middle(await self._wait(self._open().read_file(path)), self._tasks._most_output)

    async def write_file(self, path: str, content: str) -> str:
        """Write a text file, replacing any that is there and making its folders.

        Args:
            path: The file's path.
            content: All of its text.
        """
        await self._wait(self._open().write_file(path, content))
        return f"Wrote {path}."

    async def submit(self) -> str:
        """Hand in your work on the current instruction, and get the next one if there is any."""
        episode = self._open()
        await self._wait(episode.submit())
        return "The task is over." if episode.done else episode.instruction + self._ending

    def _open(self) -> Episode:
        if self._episode is None or self._episode.done:
            raise RunnerError("The task is over.")
        return self._episode

    async def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self._tasks._start(work))
