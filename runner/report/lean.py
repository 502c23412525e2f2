"""Opening a job for its figures alone, in a fraction of the memory that whole trials take."""

from collections.abc import Iterator
from pathlib import Path

from runner.records.job import Job, load_job
from runner.records.trial import TrialResult


def made_lean(trial: TrialResult) -> TrialResult:
    """Drop from a trial what no report shows: timings, limits, steps' rewards and the weights of metrics."""
    trial.timings.clear()
    trial.limits.clear()
    trial.scoring[:] = [metric for metric in trial.scoring if metric.gate_passed is not None]
    for step in trial.steps:
        step.rewards.clear()
    # Pydantic's note of which fields were given is larger than the fields themselves.
    for part in (trial, *trial.scoring, *trial.steps, *(step.usage for step in trial.steps)):
        if part:
            part.model_fields_set.clear()
    return trial


class _LeanJob(Job):
    def _read(self, problems: list[str]) -> Iterator[TrialResult]:
        return map(made_lean, super()._read(problems))


def load_lean(path: Path) -> Job:
    """A job whose trials are `made_lean`."""
    job = load_job(path)
    return _LeanJob(job.dir, job.plan)
