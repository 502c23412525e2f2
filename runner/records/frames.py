"""Trials as a pandas table. The columns are public: add to them, and never rename or remove one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from runner.records.trial import TrialResult

if TYPE_CHECKING:
    import pandas as pd


def unusual_stop(trial: TrialResult) -> str | None:
    """The first reason for which the agent stopped before it had finished."""
    return next((step.stop for step in trial.steps if step.stop not in (None, "finished")), None)


def flag_kinds(trial: TrialResult) -> list[str]:
    """Each kind once, however many steps have it."""
    return list(dict.fromkeys(flag.kind for flag in trial.flags))


def duration(trial: TrialResult) -> float | None:
    if trial.started_at and trial.finished_at:
        return (trial.finished_at - trial.started_at).total_seconds()
    return None


def _stop(trial: TrialResult) -> str | None:
    return unusual_stop(trial) or ("finished" if trial.status == "graded" else None)


def _replaced_images(trial: TrialResult) -> str:
    return " ".join(f"{old}={new}" for old, new in trial.replaced_images.items())


# Each column's type, and how to get its value.
COLUMNS: dict[str, tuple[str, Callable[[TrialResult], object]]] = {
    "task": ("string", lambda trial: trial.task),
    "seed": ("Int64", lambda trial: trial.seed),
    "attempt": ("int64", lambda trial: trial.attempt),
    "agent": ("string", lambda trial: trial.agent),
    "model": ("string", lambda trial: trial.model),
    "status": ("string", lambda trial: trial.status),
    "score": ("float64", lambda trial: trial.score),
    "stop": ("string", _stop),
    "error_kind": ("string", lambda trial: trial.error and trial.error.kind),
    "error_phase": ("string", lambda trial: trial.error and trial.error.phase),
    "error": ("string", lambda trial: trial.error and trial.error.cause),
    "tampered": ("bool", lambda trial: trial.tampered),
    "input_tokens": ("Int64", lambda trial: trial.usage and trial.usage.input_tokens),
    "cached_tokens": ("Int64", lambda trial: trial.usage and trial.usage.cached_tokens),
    "output_tokens": ("Int64", lambda trial: trial.usage and trial.usage.output_tokens),
    "cost_usd": ("float64", lambda trial: trial.usage and trial.usage.cost_usd),
    "started_at": ("datetime64[us, UTC]", lambda trial: trial.started_at),
    "seconds": ("float64", duration),
    "backend": ("string", lambda trial: trial.backend),
    "digest": ("string", lambda trial: trial.digest),
    "identity": ("string", lambda trial: trial.identity),
    "dir": ("string", lambda trial: trial.dir and str(trial.dir)),
    "score_as_graded": ("float64", lambda trial: trial.score_as_graded),
    "flags": ("string", lambda trial: " ".join(flag_kinds(trial))),
    "flag_details": ("string", lambda trial: " ".join(flag.detail for flag in trial.flags)),
    "replaced_images": ("string", _replaced_images),
}


def trials_frame(trials: Sequence[TrialResult]) -> "pd.DataFrame":
    """A row per trial. What is unknown is missing, never 0."""
    import pandas as pd

    def column(values: list[object], kind: str) -> pd.Series:
        try:
            return pd.Series(values, dtype=kind)
        except (OverflowError, TypeError):
            # A seed can be too large for 64 bits.
            return pd.Series(values, dtype=object)

    columns = {name: column(list(map(value, trials)), kind) for name, (kind, value) in COLUMNS.items()}
    for name in sorted({name for trial in trials for name in trial.metrics}):
        # The prefix keeps a metric named `score` from hiding ours.
        columns[f"metric.{name}"] = column([trial.metrics.get(name) for trial in trials], "float64")
    return pd.DataFrame(columns)
