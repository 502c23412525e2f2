"""Running the trials that one task's checks ask for, and saying what went wrong in one."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from runner.agents.spec import AgentSpec
from runner.authoring.validate.reading import credit, folder_of, reasons, verifier_failed
from runner.authoring.validate.repeat import RepeatCommands
from runner.authoring.validate.results import Problem, on_seed
from runner.authoring.validate.settings import ValidationSettings
from runner.bundle.task import Task
from runner.common.cancel import Cancel
from runner.common.errors import InputError, MachineError, RunnerError
from runner.environment.host import Host
from runner.grading.scoring import reaches
from runner.records import store
from runner.records.trial import TrialResult
from runner.trial.episode import Hooks
from runner.trial.regrade import regrade_trial
from runner.trial.run import run_trial, run_with_retries
from runner.trial.spec import TrialSpec

Seed = int | None
Pending = Future[TrialResult]
# Changes a trial before it starts.
Adjust = Callable[[TrialSpec], TrialSpec]
# The rows of a table on which the oracle runs.
MOST_ROWS = 20


class NeedsOracle(Exception):
    """A check cannot be made without a solution that works. The message says what it lacks."""


@dataclass(frozen=True)
class ValidationRun:
    """What the tasks of one validation share."""

    settings: ValidationSettings
    host: Host
    # Everything that starts a container goes through it, and nothing in it waits for anything else in it.
    pool: Executor
    folder: Path
    cancel: Cancel
    on_trial: Callable[[TrialResult], None]


class TaskTrials:
    """The trials of one task in a validation."""

    def __init__(self, run: ValidationRun, task: Task, label: str) -> None:
        self.run, self.task, self._label = run, task, label
        self.seeds = _seeds(task, run.settings.job.seeds)
        self.settings = run.settings.job.trial
        self.separate = all(
            task.verifier_mode(step, self.settings.verifier_mode) == "separate" for step in task.steps
        )
        self.has_solution = all(step.solution for step in task.steps)
        # The record's traps that have a solution.
        self.traps = [trap for trap in task.record.traps if trap.name in task.traps]
        self.repeat = RepeatCommands(task, run.host.backend.name, self.settings)
        # Why some check could say nothing about the task.
        self.error: RunnerError | None = None
        self.trap_losses: dict[str, float] = {}
        self.image = ""
        self._hooks = Hooks(run.cancel)
        self._lock = threading.Lock()
        self._started: dict[tuple[str, Seed], Pending] = {}

    def spec(self, agent: str, seed: Seed, label: str = "") -> TrialSpec:
        return TrialSpec(
            self.task, AgentSpec(name=agent), self.settings, seed, task_label=self._label, agent_label=label
        )

    def trial(self, agent: str, seed: Seed) -> Pending:
        """The oracle's, a trap's or nop's. It is run once, however many checks want it."""
        with self._lock:
            if (agent, seed) not in self._started:
                self._started[agent, seed] = self.start(self.spec(agent, seed))
            return self._started[agent, seed]

    def other_rows(self) -> list["TaskTrials"]:
        """For a table task, a sample of its other rows, evenly spread and ending with the last."""
        ids = list(self.task.table.rows) if self.task.table else []
        size = min(len(ids), MOST_ROWS)
        chosen = [ids[index * (len(ids) - 1) // (size - 1)] for index in range(1, size)]
        return [TaskTrials(self.run, self.task.for_row(row), f"{self._label}/{row}") for row in chosen]

    def start(self, spec: TrialSpec) -> Pending:
        return self._submit(lambda folder: run_trial(self.run.host, spec, folder, self._hooks))

    def script(
        self, label: str, seed: Seed, write: Callable[[Path], str], adjust: Adjust = lambda spec: spec
    ) -> Pending:
        """A trial of a script agent, whose folder stays with the trial so that it can be run again.

        `write` returns the text of `solve.sh`, and may put other files in that folder.
        """

        def make(folder: Path) -> TrialResult:
            home = folder / "script"
            home.mkdir()
            (home / "solve.sh").write_text(write(home), "utf-8", "surrogateescape")
            spec = adjust(self.spec(f"script:{home}", seed, label))
            return run_trial(self.run.host, spec, folder, self._hooks)

        return self._submit(make)

    def replay(self, label: str, saved: TrialResult, attempt: int = 1, *, ask_again: bool = False) -> Pending:
        """Grade saved work again. A judge's verdicts on the same text are kept, unless `ask_again`."""
        spec = replace(self.spec(saved.agent_name, saved.seed, label), attempt=attempt)
        host, keep = self.run.host, not ask_again
        return self._submit(
            lambda folder: regrade_trial(host, spec, folder, saved, self._hooks, keep_verdicts=keep)
        )

    def solved(self, seed: Seed) -> TrialResult | None:
        """The oracle's trial, if it earned full marks."""
        if not self.has_solution:
            return None
        trial = self.trial("oracle", seed).result()
        return trial if reaches(credit(trial), 1) else None

    def _submit(self, make: Callable[[Path], TrialResult]) -> Pending:
        return self.run.pool.submit(self._settle, make)

    def _settle(self, make: Callable[[Path], TrialResult]) -> TrialResult:
        """Raises for a trial that says nothing about the task, so that no check can take it as evidence."""
        result = run_with_retries(lambda failed: self._try(make), 1, self.run.cancel)
        self.run.cancel.check()
        self.image = self.image or result.image
        self.run.on_trial(result)
        if result.error and not result.settled:
            raise failed_twice(result.error.cause, folder_of(result))
        if (key := self.settings.reward_key) and not result.error and result.score is None:
            raise InputError(
                f"--reward-key is {key}, and the verifier gave no such key in {result.dir}. "
                "Name one that it always writes."
            )
        return result

    def _try(self, make: Callable[[Path], TrialResult]) -> TrialResult:
        self.run.cancel.check()
        folder = store.new_trial_folder(self.run.folder, self._label)
        result = make(folder)
        store.write_trial(folder, result)
        return result

    def problem(
        self,
        trial: TrialResult,
        message: str,
        *,
        fix: str = "",
        status: Literal["failed", "warning"] = "failed",
        repeat: str = "",
    ) -> Problem:
        repeat = repeat or self.repeat.trial(trial)
        return Problem(
            status, on_seed(trial.seed, message), trial.seed, reasons(trial), fix, trial.dir, repeat
        )

    def ungraded(
        self,
        trial: TrialResult,
        whose: str,
        *,
        verifier_fix: str = "",
        status: Literal["failed", "warning"] = "failed",
        repeat: str = "",
    ) -> Problem:
        """The problem of a trial with no score. The fix is offered only if the verifier is the cause."""
        assert trial.error
        message = f"{whose} trial has no score: it failed in the {trial.error.phase} phase."
        fix = verifier_fix if verifier_failed(trial) else ""
        return self.problem(trial, message, fix=fix, status=status, repeat=repeat)


def failed_twice(cause: str, folder: Path) -> MachineError:
    return MachineError(
        f"Two tries failed for a cause that says nothing about the task: {cause}\n"
        f"The logs are in {folder}. Remove the cause, which `runner doctor` may show, and validate again."
    )


def _seeds(task: Task, asked: Sequence[int] | None) -> tuple[Seed, ...]:
    if asked:
        return tuple(dict.fromkeys(asked))
    # On an unseeded task the record's seeds are plain repeats, which only an author who lists them wants.
    return task.record.seeds if task.seeded or "seeds" in task.record.model_fields_set else (None,)
