"""One trial from start to score. Every way of running one, in a job or not, comes through here."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from runner.agents.protocol import KeyRefused, ProviderDown
from runner.bundle.task import Step
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled, MachineError, RunnerError, TaskFailure
from runner.grading import scoring
from runner.grading.rewards import Verdict
from runner.records.trial import Fault, StepResult, TrialResult, Usage, now
from runner.sandbox.protocol import BuildError, Image, SandboxError, SandboxWrecked
from runner.trial.context import Context
from runner.trial.scope import Scope
from runner.trial.secrets import mask_trial
from runner.trial.seed_cache import SeedData
from runner.trial.seeds import seed_data
from runner.trial.spec import TrialSpec
from runner.trial.support import limits_in_force, missing_user
from runner.trial.verifier import BeforeTests


@dataclass(frozen=True)
class Hooks:
    """How a caller follows a trial, and stops it."""

    cancel: Cancel = field(default_factory=Cancel)
    on_step: Callable[[StepResult], None] = lambda step: None
    on_spend: Callable[[Usage], None] = lambda usage: None
    before_tests: BeforeTests | None = None


class Trial(ABC):
    """The order of events and the failure table. A subclass says where each step's verdict comes from."""

    def __init__(self, context: Context, spec: TrialSpec, folder: Path, hooks: Hooks | None = None) -> None:
        self.hooks = hooks or Hooks()
        self.scope = Scope(context, spec, folder, self.hooks.cancel)
        self.task = spec.task
        self.result = spec.blank_result("graded")

    @abstractmethod
    def prepare(self, image: Image, seed: SeedData) -> None: ...

    @abstractmethod
    def verdict(self, step: Step, result: StepResult) -> Verdict: ...

    def run(self) -> TrialResult:
        """Never raises: whatever goes wrong is in the result. Logs and artifacts go to the folder."""
        scope, result = self.scope, self.result
        result.started_at, result.backend = now(), scope.backend.name
        try:
            with scope:
                self._run_steps()
            self._score()
        except Exception as error:
            self._fail(error)
        result.timings, result.finished_at = scope.timings, now()
        mask_trial(result, scope.folder, scope.secrets)
        return result

    def _run_steps(self) -> None:
        scope, result = self.scope, self.result
        result.limits = limits_in_force(
            scope.settings.resources(self.task.environment), scope.backend.abilities
        )
        # Otherwise the agent would fail to start, and be given a zero for it.
        if cause := missing_user(self.task, scope.backend.abilities):
            raise TaskFailure("UnsupportedError", f"The task cannot run: {cause}")
        with scope.timed("build"):
            image = scope.image_of(self.task.environment)
        result.image, result.replaced_images = image.id, dict(image.replaced)
        seed = seed_data(scope, image)
        result.seed_digest = seed.digest
        self.prepare(image, seed)
        for step, outcome in zip(self.task.steps, result.steps, strict=True):
            outcome.status = "error"  # until it is known to be anything else
            verdict = self.verdict(step, outcome)
            outcome.status, outcome.rewards, outcome.reasons = "graded", verdict.rewards, verdict.reasons
            outcome.reward = scoring.step_reward(verdict.rewards, step.metrics)
            outcome.notes += verdict.notes
            missed = self._check_rewards(step, outcome)
            self.hooks.on_step(outcome)
            if missed or outcome.stop == "wrecked":
                return

    def _check_rewards(self, step: Step, outcome: StepResult) -> bool:
        """Note what is odd about them. Returns whether the step missed its `min_reward`."""
        key = self.scope.settings.reward_key
        if key and key not in outcome.rewards and outcome.stop != "wrecked":
            outcome.notes.append(
                f"--reward-key is {key}, and the verifier gave only {', '.join(outcome.rewards)}."
            )
        if outcome.reward is None and key:
            outcome.reward = outcome.rewards.get(key)
        missed = scoring.missed_threshold(outcome, step.min_reward)
        if missed and step != self.task.steps[-1]:
            outcome.notes.append(missed)
        return missed is not None

    def _score(self) -> None:
        result = self.result
        if self.task.record.metrics:
            result.scoring = scoring.counted_metrics(self.task.record.metrics, result.steps)
            result.metrics = {metric.name: metric.value for metric in result.scoring}
            result.score = scoring.weighted_score(result.scoring)
        else:
            result.metrics = scoring.plain_metrics(result.steps, result.strategy)
            result.score = scoring.plain_score(result.steps, result.strategy, self.scope.settings.reward_key)

    def _fail(self, error: Exception) -> None:
        scope, result = self.scope, self.result
        step = next((step for step in result.steps if step.status == "error"), None)
        if isinstance(error, KeyRefused):
            scope.cancel.request(str(error))
        # Cancelling ends sandboxes under the trial's feet, so any failure after it is its doing.
        if isinstance(error, Cancelled) or scope.cancel.requested:
            result.status = "cancelled"
            if step:
                step.status = "cancelled"
            return
        cause = str(error)
        if not isinstance(error, RunnerError | OSError):
            cause = f"runner itself failed with {error!r}. The traceback is in trial.log."
            scope.log(traceback.format_exc())
        result.status = "error"
        result.error = Fault(
            phase=scope.phase,
            step=step and step.name,
            cause=cause.encode(errors="backslashreplace").decode(),
            kind=_kind(error),
            retryable=isinstance(error, SandboxError | ProviderDown | MachineError | OSError),
        )


def _kind(error: Exception) -> str:
    """The name under which reports group it, which must not depend on the back end."""
    if isinstance(error, TaskFailure):
        return error.kind
    family = next((one for one in (BuildError, SandboxWrecked) if isinstance(error, one)), type(error))
    return family.__name__


def zero(step: Step) -> dict[str, float]:
    """The rewards of a step whose agent left nothing that could be graded."""
    return {"reward": 0.0, **{metric.name: 0.0 for metric in step.metrics}}
