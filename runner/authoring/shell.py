"""`runner shell`: a real trial, run as far as one step's container and then handed to a person."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from runner.agents.choose import make_agent
from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.spec import AgentSpec
from runner.bundle.task import Step, Task
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled, MachineError, RunnerError
from runner.job.consent import Consent, agreed_variables, runs_solution
from runner.job.executor import LocalExecutor
from runner.job.settings import JobSettings
from runner.records.trial import TrialResult
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Backend, Command, ConnectionHandler, Image, Progress, Sandbox
from runner.trial.live import LiveTrial
from runner.trial.run import Hooks
from runner.trial.spec import TrialSpec

# Given a container and a command that starts bash in it, lets a person use it. Returns the exit code.
Attach = Callable[[Sandbox, Command], int]


@dataclass(frozen=True)
class Point:
    """Where in a trial the shell opens."""

    task: Task
    step: Step
    seed: int | None
    # The agent that has done this step and those before it. With None this step is still to do.
    after: str | None = None
    verifier: bool = False

    def player(self) -> str:
        """Who does the steps on the way."""
        earlier = self.task.steps[: self.task.steps.index(self.step)]
        return self.after or ("oracle" if earlier and all(step.solution for step in earlier) else "nop")


def open_shell(
    point: Point, settings: JobSettings, attach: Attach, consent: Consent, progress: Progress, cancel: Cancel
) -> int:
    """Returns the shell's exit code. Nothing is kept."""
    task, spec = point.task, AgentSpec(name=point.player())
    player = make_agent(spec)
    if point.after:
        player.check(replace(task, steps=task.steps[: task.steps.index(point.step) + 1]))
    for step in task.steps:
        task.verifier_mode(step, settings.trial.verifier_mode)
    for notice in (*task.warnings, *player.notices()):
        progress(f"warning: {notice}")
    names = agreed_variables([task], consent, oracle=runs_solution(spec.name))
    trial = settings.trial.model_copy(update={"host_variable_names": names})
    usher = _Usher(point, player, attach, progress)
    with (
        closing(LocalExecutor(settings, progress)) as executor,
        cancel.calling(executor.close),
        tempfile.TemporaryDirectory(prefix="runner-shell-") as folder,
    ):
        if cause := executor.refusal(task, trial):
            raise MachineError(f"{task.name} cannot run here: {cause}")
        hooks = Hooks(cancel, before_tests=usher.before_tests)
        trial_spec = TrialSpec(task, spec, trial, point.seed)
        result = LiveTrial(executor.context, trial_spec, Path(folder), hooks, usher).run()
    cancel.check()
    if usher.exit_code is None:
        raise _not_reached(point, result)
    return usher.exit_code


def _not_reached(point: Point, result: TrialResult) -> RunnerError:
    if result.error:
        kind = MachineError if result.error.retryable else RunnerError
        return kind(f"The trial failed in its {result.error.phase} phase. {result.error.cause}")
    last = [step for step in result.steps if step.status == "graded"][-1]
    said = "\n".join([*last.reasons, *last.notes])
    return RunnerError(f"With {result.agent} as the agent, the trial ends in the step {last.name}.\n{said}")


class _Usher(Agent):
    """Lets another agent do the steps on the way, and stops the trial where the shell is wanted."""

    def __init__(self, point: Point, player: Agent, attach: Attach, progress: Progress) -> None:
        self._point, self._player, self._attach, self._progress = point, player, attach, progress
        self.exit_code: int | None = None

    def secrets(self) -> Sequence[str]:
        return self._player.secrets()

    def install(self, backend: Backend, image: Image, progress: Progress) -> Image:
        return self._player.install(backend, image, progress)

    def ports(self) -> Mapping[int, ConnectionHandler]:
        return self._player.ports()

    def files(self, task: Task, step: Step) -> Sequence[Member]:
        return self._player.files(task, step) if self._plays(step) else ()

    def run(self, assignment: Assignment) -> Outcome:
        step, outcome = assignment.step, Outcome()
        if self._plays(step):
            outcome = self._player.run(assignment)
            ending = f"exited with {outcome.exit_code}" if outcome.stop == "failed" else outcome.stop
            self._progress(f"step {step.name}: {self._point.player()}: {ending}")
        if step == self._point.step and not self._point.verifier:
            if outcome.stop == "timeout":
                assignment.sandbox.kill_agent()
            env = {**assignment.env, "RUNNER_STEP": step.name}
            self._open(assignment.sandbox, Command(["bash"], user=step.agent.user, env=env, by_agent=True))
        return outcome

    def before_tests(self, step: Step, sandbox: Sandbox, command: Command) -> None:
        if step == self._point.step:
            self._open(sandbox, replace(command, argv=["bash"], timeout=None))

    def _plays(self, step: Step) -> bool:
        return step != self._point.step or self._point.after is not None

    def _open(self, sandbox: Sandbox, command: Command) -> NoReturn:
        self.exit_code = self._attach(sandbox, command)
        raise Cancelled("The shell was closed.")
