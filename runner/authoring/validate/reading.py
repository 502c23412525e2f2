"""What a finished trial shows: its credit, how it ended, and what was said about it."""

import math
from pathlib import Path

from runner.common.logs import last_lines
from runner.grading.scoring import reaches
from runner.records.trial import StepResult, TrialResult, step_folder
from runner.trial.regrade import REGRADE_ERROR

MOST_REASONS = 8
ENDINGS = {
    "timeout": "ran out of time",
    "out_of_memory": "ran out of memory",
    "wrecked": "wrecked its sandbox",
}


def folder_of(trial: TrialResult, step: str | None = None) -> Path:
    """The trial's own, or that of one of its steps."""
    assert trial.dir
    return trial.dir if step is None else step_folder(trial.dir, step, len(trial.steps))


def printed(trial: TrialResult, step: str, log: str) -> str:
    """The end of what the agent's script printed."""
    return last_lines(folder_of(trial, step) / "agent" / log)


def credit(trial: TrialResult) -> float | None:
    """The score. Where the verifier gives several keys and no reward, their mean. None for an error."""
    if trial.status != "graded" or trial.score is not None:
        return trial.score
    return math.fsum(trial.metrics.values()) / max(1, len(trial.metrics))


def full_marks(step: StepResult) -> bool:
    rewards = list(step.rewards.values()) if step.reward is None else [step.reward]
    return step.status == "graded" and all(reaches(reward, 1) for reward in rewards)


def bad_ending(trial: TrialResult) -> str | None:
    for step in trial.steps:
        if step.stop not in (None, "finished"):
            ending = ENDINGS.get(step.stop or "", f"exited with {step.exit_code}")
            return f"{ending} in the step {step.name}" if len(trial.steps) > 1 else ending
    return None


def verifier_failed(trial: TrialResult) -> bool:
    """Whether the task's tests were given something to grade, and gave no reward for it."""
    return trial.error is not None and trial.error.phase == "verifier" and trial.error.kind != REGRADE_ERROR


def reasons(trial: TrialResult) -> tuple[str, ...]:
    lines = [trial.error.cause] if trial.error else []
    lines += [flag.detail for flag in trial.flags if flag.kind == "tests_could_not_run"]
    said_by: dict[str, dict[str, None]] = {}
    for step in trial.steps:
        for line in (*(() if reaches(step.reward, 1) else step.reasons), *step.notes):
            said_by.setdefault(line, {})[step.name] = None
    lines += [f"{', '.join(steps)}: {line}" if trial.steps[1:] else line for line, steps in said_by.items()]
    return tuple(dict.fromkeys(lines))[:MOST_REASONS]


def shown(value: float | None) -> str:
    return f"{value:.9g}" if value is not None else "nothing"
