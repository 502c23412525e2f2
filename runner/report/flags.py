"""What a trial's flags did to its score. Nothing heavy is imported, since a run's summary uses this too."""

from dataclasses import dataclass
from pathlib import Path

from runner.common.limits import TOLERANCE
from runner.records.trial import StepResult, TrialResult, step_folder

# The flags that can come with another score than the tests first gave. The others leave it as it was.
CHANGING = ("tampering", "forged_reward", "tests_broken", "tests_stopped_early")


@dataclass(frozen=True)
class ChangedScore:
    """A trial whose score is not what its tests first gave."""

    task: str
    agent: str
    seed: int | None
    attempt: int
    dir: str
    # None if the tests first gave nothing.
    score_as_graded: float | None
    score: float | None
    why: str
    # Folders, one for each step that was graded again: the first grading's, and those of the one that counts.
    logs_as_graded: list[str]
    logs: list[str]


def changed_score(trial: TrialResult) -> ChangedScore | None:
    before, after = trial.score_as_graded, trial.score
    same = before is after if before is None or after is None else abs(before - after) <= TOLERANCE
    if same or trial.status != "graded":
        return None
    steps = [step for step in trial.steps if step.rewards_as_graded is not None] or trial.steps
    folders = [step_folder(trial.dir or Path(), step.name, len(trial.steps)) for step in steps]
    return ChangedScore(
        task=trial.task,
        agent=trial.agent,
        seed=trial.seed,
        attempt=trial.attempt,
        dir=str(trial.dir),
        score_as_graded=before,
        score=after,
        why=_why(trial, steps),
        logs_as_graded=[str(folder / "verifier") for folder in folders],
        logs=[str(folder / step.logs) for folder, step in zip(folders, steps, strict=True)],
    )


def _why(trial: TrialResult, steps: list[StepResult]) -> str:
    """The sentences of the flags that changed the score. A repeat after an outage has only a note."""
    flags = [flag for flag in trial.flags if flag.kind in CHANGING]
    reasons = [flag.detail for flag in flags] or [step.notes[-1] for step in steps if step.notes]
    return " ".join(dict.fromkeys(reasons or [flag.detail for flag in trial.flags]))
