"""`runner shell`: a real trial, run as far as one step's container and then handed to a person."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from runner.agents.choose import make_agent
from runner.agents.protocol import Agent, Outcome
from runner.agents.scripts import Nop
from runner.agents.spec import AgentSpec
from runner.bundle.task import Step, Task
from runner.common.cancel import Cancel
from runner.common.errors import InputError, MachineError, RunnerError
from runner.environment.host import open_host
from runner.job.settings import JobSettings
from runner.records.trial import TrialResult
from runner.sandbox.protocol import Command, Progress, Sandbox
from runner.trial.admission import Consent, admit, check_runs_here
from runner.trial.episode import BlockingEpisode, Hooks
from runner.trial.spec import TrialSpec

# Given a container and a command that starts bash in it, lets a person use it. Returns the exit code.
Attach = Callable[[Sandbox, Command], int]


@dataclass(frozen=True)
class Breakpoint:
    """Where in a trial the shell opens."""

    task: Task
    step: Step
    seed: int | None
    # The agent that has done this step and those before it. With None this step is still to do.
    after: str | None = None
    verifier: bool = False

    def agent_name(self) -> str:
        """Who does the steps on the way."""
        earlier = self.task.steps[: self.task.steps.index(self.step)]
        return self.after or ("oracle" if earlier and all(step.solution for step in earlier) else "nop")


def open_shell(
    at: Breakpoint, job: JobSettings, attach: Attach, consent: Consent, progress: Progress, cancel: Cancel
) -> int:
    """Returns the shell's exit code. Nothing is kept."""
    task, spec, exit_code = at.task, AgentSpec(name=at.agent_name()), None
    agent = make_agent(spec)
    if at.after:
        agent.check(replace(task, steps=task.steps[: task.steps.index(at.step) + 1]))
    for notice in (*task.warnings, *agent.notices()):
        progress(f"warning: {notice}")
    if at.verifier and at.step.only_judged:
        raise InputError(
            f"The step {at.step.name} has only a judge, and so no verifier. Leave out --verifier."
        )
    # Only the steps on the way are graded, so only they need a judge.
    reached = task.steps.index(at.step)
    steps = (*task.steps[:reached], *(replace(step, criteria=()) for step in task.steps[reached:]))
    settings = admit([replace(task, steps=steps)], [spec], job.trial, consent)
    with (
        open_host(job.backend, settings, progress) as host,
        cancel.calling(host.backend.close),
        tempfile.TemporaryDirectory(prefix="runner-shell-") as folder,
    ):
        check_runs_here(task.name, task, host, settings)
        with BlockingEpisode(
            host, TrialSpec(task, spec, settings, at.seed), Path(folder), Hooks(cancel)
        ) as episode:
            exit_code = _run_to(at, episode, agent, attach, progress)
    cancel.check()
    if exit_code is None:
        raise _not_reached(episode.result)
    return exit_code


def _run_to(
    at: Breakpoint, episode: BlockingEpisode, agent: Agent, attach: Attach, progress: Progress
) -> int | None:
    episode.open(agent)
    for step in episode.steps():
        acts = step != at.step or at.after is not None
        assignment, outcome = episode.begin(step, agent if acts else Nop()), Outcome()
        if acts:
            outcome = agent.run(assignment)
            ending = f"exited with {outcome.exit_code}" if outcome.stop == "failed" else outcome.stop
            progress(f"step {step.name}: {at.agent_name()}: {ending}")
        if step != at.step:
            episode.grade(episode.collect(outcome))
        elif at.verifier:
            with episode.verifier.ready(episode.collect(outcome), episode.scope.folder) as (
                sandbox,
                command,
                _,
            ):
                return attach(sandbox, replace(command, argv=["bash"], timeout=None))
        else:
            if outcome.stop == "timeout":
                assignment.sandbox.kill_agent()
            env = {**assignment.env, "RUNNER_STEP": step.name}
            return attach(assignment.sandbox, Command(["bash"], user=step.agent.user, env=env, by_agent=True))
    return None


def _not_reached(result: TrialResult) -> RunnerError:
    if result.error:
        kind = MachineError if result.error.retryable else RunnerError
        return kind(f"The trial failed in its {result.error.phase} phase. {result.error.cause}")
    last = [step for step in result.steps if step.status == "graded"][-1]
    said = "\n".join([*last.reasons, *last.notes])
    return RunnerError(f"With {result.agent} as the agent, the trial ends in the step {last.name}.\n{said}")
