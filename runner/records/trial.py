"""What one trial came to. It is stored under the key `runner` of the trial's `result.json`."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from runner.common.masking import mask

FORMAT = 1
# In a step's `agent/` folder, the text of a user's script.
SCRIPT_COPY = "script.sh"

Status = Literal["graded", "error", "cancelled"]
Phase = Literal["build", "seed", "setup", "agent", "collect", "verifier"]
# Why the agent, or one reply of its model, stopped. Every one of these is graded.
Stop = Literal[
    "finished", "failed", "timeout", "out_of_memory", "wrecked",
    "turns", "context", "token_limit", "refusal", "budget",
]  # fmt: skip

FlagKind = Literal[
    "tampering",  # credit went when suspect changes were undone, so the score is lower
    "suspect_changes",  # credit may rest on suspect changes, and the score stands
    "forged_reward",  # a reward file is not the tests' own
    "tests_broken",  # the tests hang or crash on this work and not on the oracle's, so the step is 0
    "tests_stopped_early",  # full credit, from tests that did not finish as they do for the oracle
    "tests_could_not_run",  # credit was lost, perhaps to an outage, and no oracle could settle it
    "judge_failed",  # the judge gives a verdict on other text and none on this answer, so a criterion is 0
]


def now() -> datetime:
    return datetime.now(UTC)


class Stored(BaseModel):
    """The base of what is saved as JSON. Unknown keys are ignored, so that fields can be added."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class Usage(Stored):
    """The tokens and cost of one reply, or of several together."""

    # Input includes the cached tokens. A cost of None is unknown, which is not free.
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    # The part of the input that went into the cache. It is needed to price a reply, and is not stored.
    cache_write_tokens: int = Field(default=0, exclude=True, repr=False)


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    known = [part for part in parts if part is not None]
    if not known:
        return None
    costs = [part.cost_usd for part in known if part.cost_usd is not None]
    return Usage(
        input_tokens=sum(part.input_tokens for part in known),
        cached_tokens=sum(part.cached_tokens for part in known),
        output_tokens=sum(part.output_tokens for part in known),
        cache_write_tokens=sum(part.cache_write_tokens for part in known),
        cost_usd=sum(costs) if len(costs) == len(known) else None,
    )


class Fault(Stored):
    """Why a trial has no score."""

    phase: Phase
    cause: str
    # A short name to count by. It is Harbor's exception name where Harbor has one.
    kind: str
    step: str | None = None
    retryable: bool = False


class Flag(Stored):
    """Something about a trial's grading that a person should know."""

    # A `FlagKind`, or in a later runner's record another.
    kind: str
    step: str
    # One sentence. Where the score was changed, it says why.
    detail: str


class Span(Stored):
    phase: Phase
    step: str | None = None
    started_at: datetime
    seconds: float


class MetricResult(Stored):
    """One of the record's metrics, and how it counted."""

    name: str
    step: str
    weight: float
    value: float
    # Both are None unless the metric is a gate.
    cap: float | None = None
    gate_passed: bool | None = None


class CriterionVerdict(Stored):
    """What the judge said to one of the record's questions."""

    criterion: str
    # From 0 to 1.
    value: float
    reason: str
    # A hash of the model and all that it was sent. None if it was not asked, as for an empty answer.
    request: str | None = None


class Judgement(Stored):
    """The judge's part in a step. Its usage is no part of the agent's."""

    model: str
    verdicts: list[CriterionVerdict] = []
    usage: Usage | None = None


class InstallCacheUse(Stored):
    """Whether the tests got what they install from the install cache."""

    used: bool
    # If so, from which entry. If not, why.
    key: str | None = None
    filled_at: datetime | None = None
    reason: str | None = None


class StepResult(Stored):
    name: str
    status: Status | Literal["skipped"] = "skipped"
    reward: float | None = None
    rewards: dict[str, float] = {}
    verifier_mode: str | None = None
    stop: Stop | None = None
    exit_code: int | None = None
    usage: Usage | None = None
    # What the verifier said in `details.json`, and what the runner has to add.
    reasons: list[str] = []
    notes: list[str] = []
    # The suspect changes, and whether the step earned the same without them or the task calls for them.
    tampering: list[str] = []
    tampering_cleared: bool = False
    # The hosts that the relay refused while the agent acted.
    refused_hosts: list[str] = []
    # What the first run of the tests gave, where that is not `rewards`. Empty if it gave nothing.
    rewards_as_graded: dict[str, float] | None = None
    # The folder with the logs of the run that counts. Those of the first are always in `verifier`.
    logs: str = "verifier"
    # None unless the step has criteria. The reasons of those that lost credit are in `reasons` too.
    judge: Judgement | None = None
    # Of the run that counts. None if test.sh installs nothing, or the cache is off.
    install_cache: InstallCacheUse | None = None

    @property
    def tampered(self) -> bool:
        return bool(self.tampering) and not self.tampering_cleared


class TrialResult(Stored):
    format: int = FORMAT
    # The same for two runs of the same trial, and for no others.
    identity: str = ""
    job_id: str | None = None
    task: str
    task_path: str = ""
    digest: str = ""
    seed: int | None = None
    attempt: int = 1
    # As shown in tables: it tells a job's agents apart.
    agent: str
    agent_name: str = ""
    agent_version: str = ""
    model: str | None = None

    status: Status
    # None unless graded, and also when the verifier gave several keys and none is the reward.
    score: float | None = None
    # What the tests first gave, before any change was undone. None if they gave nothing.
    score_as_graded: float | None = None
    flags: list[Flag] = []
    # The record's metrics; without any, each reward key, over the planned steps.
    metrics: dict[str, float] = {}
    scoring: list[MetricResult] = []
    strategy: Literal["mean", "final"] = "mean"
    error: Fault | None = None
    steps: list[StepResult] = []
    # For a regraded trial, what it scored before.
    previous_score: float | None = None

    backend: str = ""
    image: str = ""
    replaced_images: dict[str, str] = {}
    # What was asked for, and how it was enforced, such as {"memory_mb": "4096 (cgroup)"}.
    limits: dict[str, str] = {}
    seed_digest: str | None = None
    # A secret was masked in the saved artifacts, so they are no longer the bytes that were graded.
    masked_artifacts: bool = False
    started_at: datetime | None = None
    finished_at: datetime | None = None
    timings: list[Span] = []

    # Set on loading, so that a job folder can be moved.
    dir: Path | None = Field(default=None, exclude=True)

    def model_post_init(self, _: object) -> None:
        # Harbor's records, and ours from before flags, have only the one score.
        if "score_as_graded" not in self.model_fields_set:
            self.score_as_graded = self.score

    @property
    def usage(self) -> Usage | None:
        return total_usage(step.usage for step in self.steps)

    @property
    def judge_model(self) -> str | None:
        return next((step.judge.model for step in self.steps if step.judge), None)

    @property
    def judge_usage(self) -> Usage | None:
        return total_usage(step.judge.usage for step in self.steps if step.judge)

    @property
    def tampered(self) -> bool:
        return any(step.tampered for step in self.steps)

    @property
    def settled(self) -> bool:
        """Whether running it again would be a second chance, not a repair."""
        return self.status == "graded" or (
            self.status == "error" and not (self.error and self.error.retryable)
        )

    def to_json(self) -> dict[str, Any]:
        """The trial as `--json` prints it."""
        return {
            "task": self.task,
            "seed": self.seed,
            "attempt": self.attempt,
            "agent": self.agent,
            "status": self.status,
            "score": self.score,
            "score_as_graded": self.score_as_graded,
            "flags": [flag.model_dump() for flag in self.flags],
            "metrics": self.metrics,
            "error": self.error.model_dump() if self.error else None,
            "dir": str(self.dir) if self.dir else None,
            "steps": [
                {"name": step.name, "status": step.status, "rewards": step.rewards}
                | ({"judge": step.judge.model_dump()} if step.judge else {})
                for step in self.steps
            ],
        }


def step_folder(trial: Path, step: str, steps: int) -> Path:
    """Where a step's `agent/`, `verifier/` and `artifacts/` are, in a trial of so many steps."""
    return trial if steps == 1 and step == "main" else trial / "steps" / step


def mask_result(result: TrialResult, secrets: Sequence[str]) -> None:
    """Mask the secrets in a result's text, in place."""
    if result.error:
        result.error.cause = mask(result.error.cause, secrets)
    for flag in result.flags:
        flag.detail = mask(flag.detail, secrets)
    for step in result.steps:
        for lines in (step.reasons, step.notes, step.tampering, step.refused_hosts):
            lines[:] = [mask(line, secrets) for line in lines]
        for verdict in step.judge.verdicts if step.judge else ():
            verdict.reason = mask(verdict.reason, secrets)
