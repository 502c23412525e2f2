"""The public `Episode`: an async face on `trial.stepper`. Its public names are part of the Python API."""

import asyncio
import itertools
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from runner.agents.mcp.servers import McpTool
from runner.agents.workbench import Workbench, on_a_thread
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled, InputError, MachineError, RunnerError
from runner.job.rollout import KeptJob, Rollout, read_trajectories
from runner.job.slots import Slots
from runner.records import store
from runner.records.trial import StepResult
from runner.trial.advice import advising
from runner.trial.episode import Hooks
from runner.trial.stepper import Stepper

T = TypeVar("T")
# How long a cancelled call waits for its episode to end. Only a build, which others may need, takes longer.
CLOSING_SECONDS = 10


@dataclass
class EpisodePool:
    """What the episodes of one session share."""

    slots: Slots
    # Holds the folder of each episode that is open.
    scratch: Path
    kept: KeptJob | None
    open: set["Episode"] = field(default_factory=set)


class Episode(Workbench):
    """One attempt at a task, which the caller steps, forks and submits. `Session.episode` makes one.

    Its calls run one at a time. Cancelling one closes the episode.
    """

    _stepper: Stepper

    def __init__(self, pool: EpisodePool) -> None:
        self._pool, self._cancel = pool, Cancel()
        # Calls queue at the first, where they hold no slot. The second keeps `close` off a call's thread.
        self._turn, self._busy = asyncio.Lock(), threading.Lock()
        self._folder: Path | None = None
        self._rollout: Rollout | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def instruction(self) -> str:
        """That of the step in progress or, once the episode is done, of its last."""
        return self._assignment.step.prompt

    @property
    def seconds_left(self) -> float | None:
        """Of the step's time, which passes only during calls that act in the sandbox."""
        return self._stepper.seconds_left

    @property
    def done(self) -> bool:
        """Whether it has a `rollout`: the last step is graded, or an error has ended it."""
        return self._rollout is not None

    @property
    def rollout(self) -> Rollout | None:
        return self._rollout

    async def list_tools(self) -> list[McpTool]:
        return await self._act(lambda: self._servers().tools)

    async def fork(self, *, leave_processes: bool = False) -> "Episode":
        """Another episode with the same files, trajectory and time left. It shares nothing from here on.

        Processes are not copied, so while any run this raises InputError, unless `leave_processes`.
        """

        def fork(folder: Path, hooks: Hooks) -> Stepper:
            self._check_open()
            return self._stepper.fork(folder, hooks, leave_processes=leave_processes)

        twin = Episode(self._pool)
        await twin._open(fork, self)
        twin._ids = itertools.count(number := next(self._ids))
        self._ids = itertools.count(number)
        return twin

    async def submit(self) -> StepResult:
        """Grade the step, and begin the next. After an error the result's `reward` is None."""

        def submit() -> StepResult:
            self._check_open()
            result = self._stepper.submit()
            self._follow()
            return result

        return await self._in_turn(submit)

    async def close(self) -> None:
        """End the episode. One that is not done gets no result, and nothing of it is kept."""
        if self in self._pool.open:
            await on_a_thread(lambda: self._end("The episode has been closed."))

    async def _open(self, make: Callable[[Path, Hooks], Stepper], parent: "Episode | None" = None) -> None:
        """Take the stepper that `make` gives. For a fork, that happens in its parent's turn."""

        def adopt() -> None:
            self._folder = Path(tempfile.mkdtemp(dir=self._pool.scratch))
            self._stepper = make(self._folder, Hooks(self._cancel))
            self._follow()
            if self._rollout and (error := self._rollout.result.error):
                kind = MachineError if error.retryable else RunnerError
                raise kind(f"The episode failed in its {error.phase} phase. {error.cause}")

        self._pool.open.add(self)
        try:
            await (parent._in_turn(lambda: self._alone(adopt)) if parent else self._in_turn(adopt))
        except BaseException:
            await self._abandon()
            raise

    def _follow(self) -> None:
        """Point the workbench at the step in progress or, if there is none, keep the result."""
        stepper, kept, folder = self._stepper, self._pool.kept, self._folder
        self._cancel.check()
        if not stepper.done:
            assignment = stepper.assignment
            super().__init__(assignment, stepper.shell, stepper.servers, stepper.trajectory, assignment.spend)
            return
        assert folder
        result = stepper.episode.result
        self._rollout = Rollout(result, read_trajectories(folder, result))
        if kept:
            kept.add(folder.replace(store.new_trial_folder(kept.folder, result.task)), result)
        shutil.rmtree(folder, ignore_errors=True)
        self._pool.open.discard(self)

    def _check_open(self) -> None:
        if self.done:
            raise InputError("The episode is done. Its result is in `rollout`.")
        self._cancel.check()

    async def _act(self, work: Callable[[], T]) -> T:
        def act() -> T:
            self._check_open()
            with self._stepper.acting():
                return work()

        return await self._in_turn(act)

    async def _in_turn(self, work: Callable[[], T]) -> T:
        try:
            async with self._turn, self._pool.slots.taken():
                return await on_a_thread(lambda: self._alone(work))
        except asyncio.CancelledError:
            await self._abandon()
            raise

    def _alone(self, work: Callable[[], T]) -> T:
        with self._busy, advising():
            try:
                if not self.done:
                    self._cancel.check()
                return work()
            except Exception:
                # Closing ends the sandbox, which can surface as any error.
                self._cancel.check()
                raise

    async def _abandon(self) -> None:
        await asyncio.wait(
            [on_a_thread(lambda: self._end("The episode was cancelled."))], timeout=CLOSING_SECONDS
        )

    def _end(self, reason: str) -> None:
        self._cancel.request(reason)
        with self._busy:
            if hasattr(self, "_stepper"):
                self._stepper.close(Cancelled(reason))
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._pool.open.discard(self)
