"""A report as CSV: a row per agent, per task or category and agent, or per trial."""

from dataclasses import fields

import pandas as pd

from runner.common.text import printable
from runner.records.frames import trials_frame
from runner.records.trial import TrialResult
from runner.report.categories import CategorySummary
from runner.report.model import AgentSummary, Counts, Report
from runner.report.statistics import Estimate

COUNTS = [field.name for field in fields(Counts)]
TOKENS = ["input_tokens", "cached_tokens", "output_tokens"]
COSTS = ["cost_usd", "unpriced_trials", "cost_per_trial_usd"]
SIGN_TEST = ["wins", "ties", "losses", "sign_test_p"]


def agents_csv(report: Report) -> str:
    # As objects, so that a count in a column with gaps is not written as a float.
    rows = [_agent_row(row, report.baseline) for row in report.agents]
    kinds = sorted({kind for row in report.agents for kind in row.flags})
    for cells, row in zip(rows, report.agents, strict=True):
        cells |= {"flagged": row.flagged, "scores_changed": row.scores_changed}
        cells |= {f"flag.{kind}": row.flags.get(kind, 0) for kind in kinds}
    return _csv(pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=["agent", *COUNTS]))


def tasks_csv(report: Report) -> str:
    return _csv(pd.DataFrame(map(vars, report.tasks), columns=["task", "agent", "score", *COUNTS, "flagged"]))


def categories_csv(categories: list[CategorySummary]) -> str:
    rows = [{"category": row.category, **_scores(row)} for row in categories]
    return _csv(pd.DataFrame(rows, dtype=object))


def trials_csv(trials: list[TrialResult]) -> str:
    return _csv(trials_frame(trials))


def _scores(row: AgentSummary | CategorySummary) -> dict[str, object]:
    cells: dict[str, object] = {name: getattr(row, name) for name in ["agent", *COUNTS]}
    cells |= _estimate("score", row.score)
    return cells | _estimate("score_with_errors_as_zero", row.score_with_errors_as_zero)


def _agent_row(row: AgentSummary, baseline: str | None) -> dict[str, object]:
    cells = _scores(row) | {name: getattr(row, name) for name in ["tampered", *TOKENS, *COSTS]}
    if baseline is not None:
        cells |= {"baseline": baseline, **_estimate("difference", row.versus_baseline)}
        cells |= {name: getattr(row.versus_baseline, name, None) for name in SIGN_TEST}
    by_prefix = {"pass@": row.pass_at_k, "metric.": row.metrics, "gate_failure.": row.gate_failure_rates}
    for prefix, named in by_prefix.items():
        for name, estimate in named.items():
            cells |= _estimate(prefix + name, estimate)
    return cells


def _estimate(name: str, estimate: Estimate | None) -> dict[str, object]:
    # The part goes first, so that a metric named `x_low` cannot take the column of another.
    parts = {f"{part}.{name}": getattr(estimate, part, None) for part in ("low", "high", "n", "unit")}
    return {name: estimate and estimate.mean, **parts}


def _csv(frame: pd.DataFrame) -> str:
    for name in frame:
        if frame[name].dtype.kind == "O":
            frame[name] = pd.Series(map(_inert, frame[name]), dtype=object)
    return frame.rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def _inert(value: object) -> object:
    """The cell, with an apostrophe before any text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
