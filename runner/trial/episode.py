"""One trial, driven from outside: by an agent, a person or stored work.

    with BlockingEpisode(host, spec, folder) as episode:
        episode.open(agent)
        for step in episode.steps():
            assignment = episode.begin(step, agent)
            outcome = ...  # anyone acts here
            episode.grade(episode.collect(outcome))
    episode.result

An exception in the block ends the trial. It is not raised, but becomes the result.
"""

import copy
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.scripts import Oracle
from runner.agents.spec import AgentSpec
from runner.bundle.task import Step, VerifierMode
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled, MachineError, TaskFailure
from runner.common.files import link_tree
from runner.common.masking import mask_folder
from runner.common.text import printable
from runner.environment.host import Host
from runner.environment.scope import TRIAL_LOG, Scope
from runner.environment.seed_cache import SeedData
from runner.environment.seeds import seed_data
from runner.environment.support import limits_in_force, missing_user
from runner.grading import scoring
from runner.grading.controls import Control, Controls
from runner.grading.grader import Grader
from runner.grading.rewards import Verdict
from runner.grading.verifier import Verifier
from runner.grading.work import Work
from runner.models.failures import KeyRefused
from runner.records.trial import Flag, StepResult, Usage, mask_result, now, total_usage
from runner.sandbox.protocol import Image, SandboxError, SandboxWrecked
from runner.trial.advice import explain
from runner.trial.faults import fault_of
from runner.trial.listeners import ListenerWatch
from runner.trial.spec import TrialSpec
from runner.trial.workspace import MOST_LISTED, Workspace

# For an oracle that is run as a control, on a task that sets no deadline.
CONTROL_SECONDS = 1800
LEFT_BEHIND = "This is a fork that left running processes, and any files in /dev/shm, behind."
MAY_NEED_SHARED = (
    "The tests could not see: {unseen}. If they look there, the task needs --verifier-mode shared."
)


@dataclass(frozen=True)
class Hooks:
    """How a caller follows a trial, and stops it."""

    cancel: Cancel = field(default_factory=Cancel)
    on_step: Callable[[StepResult], None] = lambda step: None
    on_spend: Callable[[Usage], None] = lambda usage: None


class BlockingEpisode:
    """The state of one trial. The public `Episode` is an async face on it."""

    # Set by `prepare`.
    image: Image
    seed: SeedData
    modes: dict[str, VerifierMode]
    verifier: Verifier
    # Set by `open`.
    workspace: Workspace

    def __init__(self, host: Host, spec: TrialSpec, folder: Path, hooks: Hooks | None = None) -> None:
        """Starts nothing. Logs and artifacts go to `folder`."""
        self.spec, self.task, self.hooks = spec, spec.task, hooks or Hooks()
        self.scope = Scope(host, spec.task, spec.seed, spec.settings, folder, self.hooks.cancel)
        self.result = spec.blank_result("graded")
        self.result.started_at, self.result.backend = now(), host.backend.name
        # The step that has begun and has no verdict yet.
        self._step: Step | None = None
        # The agent's clock and network, from `begin` to `collect`.
        self._acting = ExitStack()
        self._listeners: ListenerWatch | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self.close(error)
        return isinstance(error, Exception)

    def prepare(self) -> None:
        """Get the image and the seed's data. That is enough to grade stored outputs."""
        scope, result, abilities = self.scope, self.result, self.scope.backend.abilities
        result.limits = limits_in_force(scope.settings.resources(self.task.environment), abilities)
        # Otherwise the agent would fail to start, and be given a zero for it.
        if cause := missing_user(self.task, abilities):
            raise TaskFailure("UnsupportedError", f"The task cannot run: {cause}")
        if self.task.record.judge and scope.settings.judge_model:
            from runner.grading.judge_model import judge_connection

            scope.secrets += judge_connection(self.task, scope.settings)[0].secrets
        with scope.timed("build"):
            self.image = scope.image_of(self.task.environment)
        result.image, result.replaced_images = self.image.id, dict(self.image.replaced)
        self.seed = seed_data(scope, self.image)
        result.seed_digest = self.seed.digest
        self.modes = {step.name: self._mode(step) for step in self.task.steps}
        workdir = self.task.environment.workdir or self.image.workdir
        self.verifier = Verifier(scope, self.seed, workdir, self.image.user)

    def _mode(self, step: Step) -> VerifierMode:
        override = self.scope.settings.verifier_mode
        mode = self.task.verifier_mode(step, override)
        # A base image's VOLUME is known only after the build.
        if mode == "snapshot" and self.image.volumes and not (override or self.task.generator):
            return "shared"
        return mode

    def open(self, agent: Agent) -> None:
        """Prepare, and make a workspace that has what `agent` needs."""
        scope, result = self.scope, self.result
        scope.secrets += agent.secrets()
        if not hasattr(self, "verifier"):
            self.prepare()
        with scope.timed("build"):
            # A verifier's own image is built now, so that no agent's work is lost to a broken one.
            for step in self.task.steps:
                if self.modes[step.name] == "separate":
                    result.replaced_images.update(scope.image_of(step.verifier.separate.environment).replaced)
            agent.attach(scope)
            image = agent.install(scope.backend, self.image, scope.host.progress)
        result.agent_version = agent.version
        self.workspace = Workspace(
            scope,
            image,
            self.seed,
            self.modes,
            agent.ports(),
            self.spec.agent.resume_trajectory,
            agent.online_set_up(),
        )

    def steps(self, *, every: bool = False) -> Iterator[Step]:
        """Each step that is still to do. One that misses its `min_reward` is the last, unless `every`."""
        for step, result in zip(self.task.steps, self.result.steps, strict=True):
            if result.status == "skipped":
                self._step, result.verifier_mode = step, self.modes[step.name]
                yield step
            if result.stop == "wrecked" or (not every and scoring.missed_threshold(result, step.min_reward)):
                return

    def next_step(self) -> Step | None:
        """The first of `steps`, for a caller that holds no loop."""
        return next(self.steps(), None)

    def time_limit(self, step: Step) -> float | None:
        """The agent's seconds for a step."""
        timeout = step.agent.timeout or self.scope.settings.fallback_agent_timeout
        return self.scope.settings.scaled(timeout) if timeout else None

    def spend(self, usage: Usage) -> None:
        self.step_result.usage = total_usage((self.step_result.usage, usage))
        self.hooks.on_spend(usage)

    @property
    def step_result(self) -> StepResult:
        """That of the step in progress."""
        assert self._step
        return self.result.steps[self.task.steps.index(self._step)]

    def begin(self, step: Step, agent: Agent, *, timed: bool = True) -> Assignment:
        """Deliver the step's files, set it up, and start the agent's clock, unless the caller keeps that."""
        scope, workspace = self.scope, self.workspace
        with scope.timed("setup", step):
            workspace.begin(step, agent.files(self.task, step))
        if workspace.agent_set_up:  # It may learn its version only then.
            self.result.agent_version = agent.version
        self._enter_agent_phase(step)
        limit = self.time_limit(step) if timed else None
        deadline = limit and time.monotonic() + limit
        self._listeners = (
            self._acting.enter_context(closing(ListenerWatch(workspace.sandbox, deadline)))
            if deadline
            else None
        )
        workspace.network.take_failures()
        logs = scope.folder_of(step) / "agent"
        logs.mkdir(parents=True, exist_ok=True)
        return Assignment(
            task=self.task,
            step=step,
            sandbox=workspace.sandbox,
            logs=logs,
            env=workspace.network.service_env(workspace.sandbox),
            host_variables=scope.host_variables,
            secrets=scope.secrets,
            online=step.agent.network.mode != "no-network",
            deadline=deadline,
            cancel=scope.cancel,
            spend=self.spend,
        )

    def _enter_agent_phase(self, step: Step) -> None:
        self._acting.enter_context(self.scope.timed("agent", step))
        self._acting.enter_context(self.workspace.network.phase(step.agent.network))

    def fork(self, folder: Path, hooks: Hooks, *, leave_processes: bool) -> "BlockingEpisode":
        """A twin at the same point between `begin` and `collect`, with its logs in `folder`.

        The workspace of either may be paused, and must be resumed before it is used.
        """
        assert self._step
        self._note_refused_hosts()
        link_tree(self.scope.folder, folder, copied=[TRIAL_LOG])
        twin = copy.copy(self)
        twin.workspace, left = self.workspace.fork(folder, hooks.cancel, leave_processes=leave_processes)
        twin.scope, twin.hooks, twin._acting = twin.workspace.scope, hooks, ExitStack()
        twin.result = self.result.model_copy(deep=True)
        if left and LEFT_BEHIND not in twin.step_result.notes:
            twin.step_result.notes.append(LEFT_BEHIND)
        history = {
            name: replace(outputs, folder=folder / outputs.folder.relative_to(self.scope.folder))
            for name, outputs in self.verifier.history.items()
        }
        twin.verifier = replace(self.verifier, scope=twin.scope, history=history)
        with ExitStack() as on_failure:
            on_failure.push(twin.scope)
            twin._enter_agent_phase(self._step)
            on_failure.pop_all()
        return twin

    def _note_refused_hosts(self) -> None:
        failures = self.workspace.network.take_failures()
        self.step_result.refused_hosts += [one.host for one in failures if one.refused]

    def collect(self, outcome: Outcome) -> Work:
        """Stop the agent's clock, and take what it did."""
        assert self._step
        result, notes = self.step_result, list(outcome.notes)
        with self._acting:
            self.scope.cancel.check()
            if outcome.stop == "timeout":
                self.workspace.sandbox.kill_agent()
                notes += self._listeners.notes() if self._listeners else []
        result.stop, result.exit_code, result.notes = outcome.stop, outcome.exit_code, notes
        self._note_refused_hosts()
        with self.scope.timed("collect", self._step):
            return self.workspace.collect(self._step, result)

    def grade(self, work: Work, check: Callable[[Verdict], None] = lambda verdict: None) -> None:
        """Grade the work, and end the step with the verdict, unless `check` raises for that."""
        scope, result = self.scope, self.step_result
        controls = Controls(scope.host, self._control_key, self._run_control, scope.cancel)
        grader = Grader(self.verifier, work, controls, is_oracle=self.spec.agent.kind == "oracle")
        with scope.timed("verifier", work.step):
            grading = grader.grade()
            assert grading.verdict
            check(grading.verdict)
            if work.step.criteria:
                from runner.grading.judge import Judge

                judge = Judge(self.verifier, work, result, self.hooks.on_spend)
                grading = judge.complete(grading, grader.gradings[0])
        assert grading.verdict
        self.result.flags += [
            Flag(kind=kind, step=result.name, detail=printable(text)) for kind, text in grading.flags
        ]
        result.tampering = sorted({*result.tampering, *(one.description for one in grader.guilty)})[
            :MOST_LISTED
        ]
        result.tampering_cleared, result.logs = grader.cleared and bool(result.tampering), grading.folder.name
        result.install_cache = grading.install_cache
        if (first := grader.gradings[0].verdict) is not grading.verdict:
            result.rewards_as_graded = first.rewards if first else {}
        if isinstance(grading.failure, SandboxWrecked) and work.mode != "separate":
            result.stop = "wrecked"
        if work.unseen and not scoring.reaches(grading.credit, 1):
            grading.verdict.notes.append(MAY_NEED_SHARED.format(unseen=", ".join(work.unseen)))
        self.verifier.history[work.step.name] = work.outputs
        self.end_step(grading.verdict)

    def _control_key(self) -> object:
        return (
            self.task.digest,
            self.task.name,
            self.image.id,
            self.spec.seed,
            self.spec.settings.model_dump_json(),
        )

    def _run_control(self) -> dict[str, Control]:
        """Run the oracle on this task and seed, with its logs in this trial's `control/`."""
        if any(step.solution is None for step in self.task.steps):
            return {}
        settings = self.spec.settings
        timeout = settings.fallback_agent_timeout or CONTROL_SECONDS
        # With the install cache, the oracle would pass in an outage that has cost the agent its credit.
        settings = settings.model_copy(
            update={"keep_work": False, "install_cache": False, "fallback_agent_timeout": timeout}
        )
        spec, folder = replace(self.spec, agent=AgentSpec(), settings=settings), self.scope.folder / "control"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        oracle, found = Oracle(), {}
        with BlockingEpisode(self.scope.host, spec, folder, Hooks(self.scope.cancel)) as episode:
            episode.open(oracle)
            for step in episode.steps(every=True):
                work = episode.collect(oracle.run(episode.begin(step, oracle)))
                with episode.scope.timed("verifier", step):
                    found[step.name] = Grader(episode.verifier, work, None, is_oracle=True).as_control()
                episode.verifier.history[step.name] = work.outputs
                episode.end_step(
                    found[step.name].grading.verdict or Verdict(scoring.zero_rewards(step.metrics))
                )
        self.scope.cancel.check()
        if (error := episode.result.error) and error.retryable:
            raise SandboxError(f"The oracle could not be run as a control: {error.cause}")
        return found

    def end_step(self, verdict: Verdict) -> None:
        assert self._step
        step, result, key = self._step, self.step_result, self.scope.settings.reward_key
        result.status, result.rewards, result.reasons = "graded", verdict.rewards, verdict.reasons
        result.reward = scoring.step_reward(verdict.rewards, step.metrics)
        result.notes += verdict.notes
        if key and key not in result.rewards and result.stop != "wrecked":
            result.notes.append(
                f"--reward-key is {key}, and the verifier gave only {', '.join(result.rewards)}."
            )
        if key and result.reward is None:
            result.reward = result.rewards.get(key)
        if step != self.task.steps[-1] and (missed := scoring.missed_threshold(result, step.min_reward)):
            result.notes.append(missed)
        self._step = None
        self.hooks.on_step(result)

    def close(self, error: BaseException | None = None) -> None:
        """End the containers and complete `result`, given what ended the trial early. Never raises."""
        scope, result = self.scope, self.result
        try:
            # Leaving a phase may put the true cause, a full disk, in the error's place.
            with scope, self._acting:
                if isinstance(error, Exception):
                    raise error
        except Exception as cause:
            self._end_early(cause)
        if result.status == "graded":
            scoring.score_trial(result, self.task.record.all_metrics, scope.settings.reward_key)
        try:
            masked = mask_folder(scope.folder, scope.secrets)
            result.masked_artifacts = any(
                "artifacts" in path.relative_to(scope.folder).parts for path in masked
            )
        except OSError as cause:
            result.score, result.metrics, result.scoring = None, {}, []
            self._fail(MachineError(f"A secret could not be masked, so its file was removed: {cause}"))
        mask_result(result, scope.secrets)
        result.timings, result.finished_at = scope.timings, now()

    def _end_early(self, error: Exception) -> None:
        """A sandbox that the agent wrecked is a zero. Anything else leaves the trial with no score."""
        if isinstance(error, SandboxWrecked) and self._step and not self.scope.cancel.requested:
            self.step_result.stop = "wrecked"
            self.end_step(Verdict(scoring.zero_rewards(self._step.all_metrics), notes=[explain(error)]))
        else:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        scope, result = self.scope, self.result
        if isinstance(error, KeyRefused):
            scope.cancel.request(str(error))
        # Cancelling ends sandboxes that are in use, so any failure after it is its doing.
        result.status = "cancelled" if isinstance(error, Cancelled) or scope.cancel.requested else "error"
        if self._step:
            self.step_result.status = result.status
        if result.status == "cancelled":
            return
        result.error = fault_of(error, scope, self._step)
