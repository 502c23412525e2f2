"""Trials as a pandas table. The columns are public: add to them, and never rename or remove one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from runner.records.trial import TrialResult

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = {
    "task": "string",
    "seed": "Int64",
    "attempt": "int64",
    "agent": "string",
    "model": "string",
    "status": "string",
    "score": "float64",
    "stop": "string",
    "error_kind": "string",
    "error_phase": "string",
    "error": "string",
    "tampered": "bool",
    "input_tokens": "Int64",
    "cached_tokens": "Int64",
    "output_tokens": "Int64",
    "cost_usd": "float64",
    "started_at": "datetime64[us, UTC]",
    "seconds": "float64",
    "backend": "string",
    "digest": "string",
    "identity": "string",
    "dir": "string",
    "score_as_graded": "float64",
    "flags": "string",
    "flag_details": "string",
    "replaced_images": "string",
}
# Each metric follows as a column of its own. The prefix keeps one named `score` from hiding ours.
METRIC_PREFIX = "metric."


def trials_frame(trials: Iterable[TrialResult]) -> "pd.DataFrame":
    """A row per trial. What is unknown is missing, never 0."""
    import pandas as pd

    rows = [_row(trial) for trial in trials]
    metrics = sorted({name for row in rows for name in row} - COLUMNS.keys())
    columns = COLUMNS | dict.fromkeys(metrics, "float64")
    return pd.DataFrame(
        {name: _column([row.get(name) for row in rows], kind) for name, kind in columns.items()}
    )


def _column(values: list[object], kind: str) -> "pd.Series":
    import pandas as pd

    try:
        return pd.Series(values, dtype=kind)
    except (OverflowError, TypeError):
        # A seed can be too large for 64 bits.
        return pd.Series(values, dtype=object)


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


def _row(trial: TrialResult) -> dict[str, object]:
    usage, error = trial.usage, trial.error
    return {
        "task": trial.task,
        "seed": trial.seed,
        "attempt": trial.attempt,
        "agent": trial.agent,
        "model": trial.model,
        "status": trial.status,
        "score": trial.score,
        "stop": unusual_stop(trial) or ("finished" if trial.status == "graded" else None),
        "error_kind": error and error.kind,
        "error_phase": error and error.phase,
        "error": error and error.cause,
        "tampered": trial.tampered,
        "input_tokens": usage and usage.input_tokens,
        "cached_tokens": usage and usage.cached_tokens,
        "output_tokens": usage and usage.output_tokens,
        "cost_usd": usage and usage.cost_usd,
        "started_at": trial.started_at,
        "seconds": duration(trial),
        "backend": trial.backend,
        "digest": trial.digest,
        "identity": trial.identity,
        "dir": trial.dir and str(trial.dir),
        "score_as_graded": trial.score_as_graded,
        "flags": " ".join(flag_kinds(trial)),
        "flag_details": " ".join(flag.detail for flag in trial.flags),
        "replaced_images": " ".join(f"{old}={new}" for old, new in trial.replaced_images.items()),
        **{METRIC_PREFIX + name: value for name, value in trial.metrics.items()},
    }
