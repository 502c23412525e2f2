"""How the terminal names one trial, and what it says of its score."""

from typing import TYPE_CHECKING

from runner.cli.output import short_path
from runner.grading.scoring import reaches
from runner.records.trial import StepResult, TrialResult
from runner.report.flags import changed_score

if TYPE_CHECKING:
    from runner.report.scan.findings import ScanFinding

STOPS = {
    "timeout": "the agent ran out of time",
    "out_of_memory": "the agent ran out of memory",
    "wrecked": "the agent wrecked its sandbox, so the step scores 0",
    "turns": "the agent ran out of turns",
    "context": "the agent ran out of context",
    "token_limit": "the model's reply was cut at its token limit",
    "refusal": "the model refused",
    "budget": "the agent ran out of money",
}


def number(value: float | None) -> str:
    """Short, but never rounded up to a perfect score."""
    if value is None:
        return "none"
    return str(round(value, 4 if value >= 1 or round(value, 4) < 1 else 9))


def title(trial: "TrialResult | ScanFinding") -> str:
    parts = [trial.task.rpartition("/")[2], trial.agent]
    parts += [] if trial.seed is None else [f"seed {trial.seed}"]
    return " · ".join([*parts, f"attempt {trial.attempt}"] if trial.attempt > 1 else parts)


def outcome(trial: TrialResult) -> str:
    if trial.error:
        return f"error in {trial.error.phase}"
    if change := changed_score(trial):
        return f"score {number(change.score)} (first graded {number(change.score_as_graded)})"
    return f"score {number(trial.score)}" if trial.status == "graded" else trial.status


def remarks(trial: TrialResult) -> list[str]:
    """All that should be read beside the trial's score."""
    lines = [trial.error.cause] if trial.error else []
    if trial.status == "graded" and trial.score is None:
        lines.append(
            f"There is no one score. Pick a key with --reward-key: {', '.join(trial.metrics) or 'reward'}."
        )
    lines += flag_remarks(trial)
    flagged = {flag.step for flag in trial.flags}
    for step in trial.steps:
        prefix = f"{step.name}: " if len(trial.steps) > 1 else ""
        lines += [prefix + line for line in _step_remarks(step, flagged=step.name in flagged)]
    return lines


def flag_remarks(trial: TrialResult) -> list[str]:
    lines = [
        f"{flag.kind}{f' in {flag.step}' if trial.steps[1:] else ''}: {flag.detail}" for flag in trial.flags
    ]
    if change := changed_score(trial):
        lines += [f"logs as graded: {short_path(folder)}" for folder in change.logs_as_graded]
        lines += [f"logs that count: {short_path(folder)}" for folder in change.logs]
    return lines


def _step_remarks(step: StepResult, *, flagged: bool) -> list[str]:
    stop = f"the agent exited with {step.exit_code}" if step.stop == "failed" else STOPS.get(step.stop or "")
    reasons = [] if reaches(step.reward, 1) else step.reasons
    tampering = [f"tampering: {one}" for one in step.tampering if step.tampered and not flagged]
    return [*filter(None, [stop]), *reasons, *step.notes, *tampering]
