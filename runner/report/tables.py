"""A report as tables of text, which the terminal, Markdown and the pages all print."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.common.limits import TOLERANCE
from runner.common.text import count
from runner.records.trial import TrialResult
from runner.report.model import AgentSummary, Counts, Report, TaskSummary
from runner.report.statistics import Difference, Estimate

NOTHING = "-"
PASS_NOTE = "The chance of a full score in k attempts, on the problems with k or more graded."


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    # So many columns, from the left, hold words. The rest hold figures.
    text_columns: int = 1


def figure(value: float | None, sign: str = "") -> str:
    if value is None:
        return NOTHING
    # Rounding must not turn a near miss into a full score.
    shown = 0.999 if 0.999 < value < 1 - TOLERANCE else value
    return format(shown, f"{sign}z.3f" if abs(shown) < 1e6 else f"{sign}.3g")


def _mean(estimate: Estimate | None) -> str:
    return figure(estimate.mean if estimate else None)


def span(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None or estimate.low is None:
        return NOTHING
    return f"{figure(estimate.low, sign)} to {figure(estimate.high, sign)}"


def denominator(estimate: Estimate | None) -> str:
    return count(estimate.n, estimate.unit) if estimate else NOTHING


def dollars(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"${value:,.2f}" if value >= 1 or value == 0 else f"${value:.4f}"


def whole(value: int | None) -> str:
    return NOTHING if value is None else f"{value:,}"


def totals(counts: Counts) -> str:
    return (
        f"{count(counts.planned, 'trial')} planned: {counts.graded:,} graded, "
        f"{count(counts.errors, 'error')}, {counts.unfinished:,} unfinished"
    )


def _verdict(gap: Difference) -> str:
    if gap.low is None or gap.high is None or gap.low <= 0 <= gap.high:
        return "unclear"
    return "better" if gap.low > 0 else "worse"


def summary_tables(report: Report) -> list[Table]:
    """The report's main tables, less those that would be empty."""
    tables = [
        _scores_table(report),
        baseline_table(report),
        _per_agent("Metrics", "Metric", report, lambda row: row.metrics if has_metrics(report) else {}),
        _per_agent("Gate failure rates", "Gate", report, lambda row: row.gate_failure_rates),
        _per_agent("pass@k", "k", report, lambda row: row.pass_at_k, PASS_NOTE),
        spend_table(report),
        trouble_table(report),
    ]
    return [table for table in tables if table.rows]


def has_metrics(report: Report) -> bool:
    """Whether there is any metric but `reward`, which is only the score over again."""
    return any(row.metrics.keys() - {"reward"} for row in report.agents)


def scores_note(report: Report) -> str:
    note = "Means are of graded trials, per task first."
    if any(row.score and row.score.unit != "task" for row in report.agents):
        note += " An interval over seeds or trials speaks for that one task only."
    return note


def _scores_table(report: Report) -> Table:
    header = ["Agent", "Mean", "95% interval", "Over", "Graded", "Errors", "Errors as 0"]
    rows = [
        [
            row.agent,
            _mean(row.score),
            span(row.score),
            denominator(row.score),
            f"{row.graded:,}/{row.planned:,}",
            whole(row.errors),
            _mean(row.score_with_errors_as_zero),
        ]
        for row in report.agents
    ]
    return Table("Scores", header, rows, scores_note(report))


def baseline_table(report: Report) -> Table:
    def cells(gap: Difference | None) -> list[str]:
        if gap is None:
            return ["no overlap", *[NOTHING] * 5]
        record = f"{gap.wins}/{gap.ties}/{gap.losses}"
        chance = "<0.001" if gap.sign_test_p < 0.001 else figure(gap.sign_test_p)
        return [_verdict(gap), figure(gap.mean, "+"), span(gap, "+"), denominator(gap), record, chance]

    others = [row for row in report.agents if report.baseline not in (None, row.agent)]
    rows = [[row.agent, *cells(row.versus_baseline)] for row in others]
    header = ["Agent", "Verdict", "Gap", "95% interval", "Over", "W/T/L", "Sign p"]
    return Table(
        f"Against {report.baseline}",
        header,
        rows,
        "Paired where both have a score. Sign p tests the wins against the losses.",
        2,
    )


def _per_agent(
    title: str,
    label: str,
    report: Report,
    pick: Callable[[AgentSummary], dict[str, Estimate]],
    note: str = "",
) -> Table:
    rows = [
        [name, row.agent, figure(found.mean), span(found), denominator(found)]
        for name in dict.fromkeys(name for row in report.agents for name in pick(row))
        for row in report.agents
        if (found := pick(row).get(name))
    ]
    return Table(title, [label, "Agent", "Mean", "95% interval", "Over"], rows, note, 2)


def _total_cost(row: AgentSummary) -> str:
    if row.unpriced_trials:
        return "unknown" if row.cost_usd is None else f"at least {dollars(row.cost_usd)}"
    return dollars(row.cost_usd)


def spend_table(report: Report) -> Table:
    rows = [
        [
            row.agent,
            *map(whole, (row.input_tokens, row.cached_tokens, row.output_tokens)),
            _total_cost(row),
            dollars(row.cost_per_trial_usd),
        ]
        for row in report.agents
        if row.input_tokens is not None
    ]
    header = ["Agent", "Input", "Of it cached", "Output", "Cost", "Per trial"]
    return Table("Tokens and cost", header, rows, "Errors are included. Earlier tries are not.")


def trouble_table(report: Report) -> Table:
    rows = []
    for row in report.agents:
        rows += [[row.agent, kind, "error, no score", whole(n)] for kind, n in row.error_kinds.items()]
        rows += [[row.agent, f"agent stopped: {stop}", "graded", whole(n)] for stop, n in row.stops.items()]
        if row.tampered:
            rows.append([row.agent, "tampering", "flagged", whole(row.tampered)])
    return Table("Errors and early stops", ["Agent", "What", "Outcome", "Trials"], rows, text_columns=3)


def grid(report: Report) -> dict[str, dict[str, TaskSummary]]:
    """The task summaries by task, then by agent."""
    cells: dict[str, dict[str, TaskSummary]] = {}
    for cell in report.tasks:
        cells.setdefault(cell.task, {})[cell.agent] = cell
    return cells


def tasks_table(report: Report) -> Table:
    def text(cell: TaskSummary | None) -> str:
        return f"{figure(cell.score)} ({cell.graded}/{cell.planned})" if cell else NOTHING

    agents = [row.agent for row in report.agents]
    rows = [[task, *(text(cells.get(agent)) for agent in agents)] for task, cells in grid(report).items()]
    return Table("Tasks", ["Task", *agents], rows, "Mean score (graded/planned).")


def trials_table(trials: list[TrialResult]) -> Table:
    rows = [
        [
            trial.task,
            trial.agent,
            f"{trial.status}: {trial.error.kind}" if trial.error else trial.status,
            NOTHING if trial.seed is None else str(trial.seed),
            str(trial.attempt),
            figure(trial.score),
        ]
        for trial in trials
    ]
    return Table("Trials", ["Task", "Agent", "Status", "Seed", "Attempt", "Score"], rows, text_columns=3)
