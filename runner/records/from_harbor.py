"""A trial that Harbor ran, read from its `result.json` into our record."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError

from runner.common.strict import damage
from runner.records.trial import Fault, Phase, Span, StepResult, Stop, Stored, TrialResult, Usage

NEWEST_SCHEMA = 1

# Exceptions that only say why the agent stopped. The reward that follows one counts.
STOPS: dict[str, Stop] = {
    "AgentTimeoutError": "timeout",
    "NonZeroAgentExitCodeError": "failed",
    "ContextWindowExceededError": "context",
    "ContextLengthExceededError": "context",
    "OutputTokenExceededError": "token_limit",
    "OutputLengthExceededError": "token_limit",
    "AgentSafetyRefusalError": "refusal",
    "ContentPolicyViolationError": "refusal",
}
# Harbor stores no phase, but most of its exception names give it away.
PHASE_WORDS: dict[Phase, tuple[str, ...]] = {
    "verifier": ("Verifier", "Reward", "TestsDir"),
    "build": ("Environment", "Build"),
    "setup": ("Setup", "Healthcheck"),
}

Moment = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class _Timing(Stored):
    started_at: Moment | None = None
    finished_at: Moment | None = None


class _Policy(Stored):
    should_retry: bool = False
    has_valid_reward: bool = False


class _Exception(Stored):
    exception_type: str
    exception_message: str = ""
    policy: _Policy | None = None

    @property
    def spares_reward(self) -> bool:
        return self.policy.has_valid_reward if self.policy else self.exception_type in STOPS


class _Usage(Stored):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _VerifierResult(Stored):
    rewards: dict[str, float] | None = None


class _Step(Stored):
    step_name: str = "main"
    agent_result: _Usage | None = None
    verifier_result: _VerifierResult | None = None
    exception_info: _Exception | None = None
    agent_execution: _Timing | None = None
    verifier: _Timing | None = None

    @property
    def rewards(self) -> dict[str, float]:
        return (self.verifier_result and self.verifier_result.rewards) or {}


class _Model(Stored):
    name: str
    provider: str | None = None


class _Agent(Stored):
    name: str
    version: str | None = None
    model_info: _Model | None = None


class _TrialConfig(Stored):
    agent: dict[str, Any] = {}
    task: dict[str, Any] = {}


class _Trial(_Step, _Timing):
    """A single-step trial holds its step's fields at the top level."""

    schema_version: int = 1
    id: str | None = None
    task_name: str
    trial_name: str
    task_checksum: str = ""
    config: _TrialConfig = _TrialConfig()
    agent_info: _Agent
    verifier_environment_mode: str | None = None
    environment_setup: _Timing | None = None
    agent_setup: _Timing | None = None
    step_results: list[_Step] | None = None
    reward_valid: bool | None = None


def harbor_trial(document: dict[str, Any]) -> TrialResult:
    """Convert a Harbor trial's result. Raises ValueError if the document is not one."""
    trial = _parse(document)
    steps = trial.step_results or [trial]
    fault = _fault(trial)
    info = trial.agent_info
    model = "/".join(filter(None, (named.provider, named.name))) if (named := info.model_info) else None
    return TrialResult(
        identity=f"harbor:{trial.id or trial.trial_name}",
        task=trial.task_name,
        task_path=str(trial.config.task.get("path") or ""),
        digest=trial.task_checksum,
        agent=_label(info.name, model, trial.config.agent.get("kwargs")),
        agent_name=info.name,
        agent_version=info.version or "",
        model=model,
        status="graded" if not fault else "cancelled" if fault.kind == "CancelledError" else "error",
        score=None if fault else _main_reward(trial.rewards),
        metrics={} if fault else trial.rewards,
        error=fault,
        steps=[_step(step, fault, trial.verifier_environment_mode) for step in steps],
        backend="harbor",
        started_at=trial.started_at,
        finished_at=trial.finished_at,
        timings=_spans(trial, steps),
    )


def _parse(document: object) -> _Trial:
    try:
        trial = _Trial.model_validate(document)
    except ValidationError as error:
        raise ValueError(f"this is not a trial's result ({damage(error)}). Move it out of the job.") from None
    if trial.schema_version > NEWEST_SCHEMA:
        raise ValueError(
            f"Harbor's schema_version {trial.schema_version} is newer than this runner reads. Upgrade runner."
        )
    return trial


def _label(name: str, model: str | None, options: object) -> str:
    """The agent's name in reports. Its options may hold a secret, so only their hash is shown."""
    label = f"{name} {model}" if model else name
    if not options:
        return label
    return f"{label} #{hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()[:6]}"


def _main_reward(rewards: dict[str, float]) -> float | None:
    return next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")


def _fault(trial: _Trial) -> Fault | None:
    """Why the reward does not count, if it does not.

    Harbor averages over the steps that were graded, so a step that broke before its verifier would
    leave the earlier ones to pass for the whole. Here that is an error too.
    """
    parts = [trial, *(trial.step_results or [])]
    raised = [(part, part.exception_info) for part in parts if part.exception_info]
    fatal = [(part, found) for part, found in raised if not found.spares_reward or not part.rewards]
    if trial.rewards and trial.reward_valid is not False and not fatal:
        return None
    if not raised:
        return Fault(phase="verifier", kind="NoValidReward", cause="Harbor recorded no valid reward.")
    part, found = (fatal or raised)[0]
    return Fault(
        phase=_phase(found.exception_type, part),
        kind=found.exception_type,
        cause=found.exception_message or found.exception_type,
        step=None if part is trial and trial.step_results else part.step_name,
        retryable=bool(found.policy and found.policy.should_retry),
    )


def _phase(kind: str, step: _Step) -> Phase:
    for phase, words in PHASE_WORDS.items():
        if any(word in kind for word in words):
            return phase
    return "agent" if step.agent_execution else "setup"


def _step(step: _Step, fault: Fault | None, mode: str | None) -> StepResult:
    graded = bool(step.rewards) and not (fault and fault.step == step.step_name)
    raised, used = step.exception_info, step.agent_result
    stop: Stop | None = STOPS.get(raised.exception_type) if raised else "finished" if graded else None
    usage = None
    if used and used.model_dump(exclude_none=True):
        usage = Usage(
            input_tokens=used.n_input_tokens or 0,
            cached_tokens=used.n_cache_tokens or 0,
            output_tokens=used.n_output_tokens or 0,
            cost_usd=used.cost_usd,
        )
    return StepResult(
        name=step.step_name,
        status="graded" if graded else "error",
        reward=_main_reward(step.rewards) if graded else None,
        rewards=step.rewards if graded else {},
        verifier_mode=mode,
        stop=stop,
        usage=usage,
        notes=[f"{raised.exception_type}: {raised.exception_message}"] if raised and graded else [],
    )


def _spans(trial: _Trial, steps: list[_Step]) -> list[Span]:
    timed: list[tuple[Phase, str | None, _Timing | None]] = [
        ("build", None, trial.environment_setup),
        ("setup", None, trial.agent_setup),
    ]
    for step in steps:
        timed.append(("agent", step.step_name, step.agent_execution))
        timed.append(("verifier", step.step_name, step.verifier))
    return [
        Span(
            phase=phase,
            step=name,
            started_at=timing.started_at,
            seconds=(timing.finished_at - timing.started_at).total_seconds(),
        )
        for phase, name, timing in timed
        if timing and timing.started_at and timing.finished_at
    ]
