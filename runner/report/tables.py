"""A report as tables of text, which the terminal, Markdown and the pages all print."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.common.limits import TOLERANCE
from runner.common.text import count
from runner.records.frames import flag_kinds
from runner.records.trial import TrialResult
from runner.report.categories import CategorySummary
from runner.report.model import AgentSummary, Counts, Report, TaskSummary
from runner.report.statistics import Difference, Estimate, verdict

NOTHING = "-"
MOST_CRITERIA = 20
MOST_COMMITS = 20
SCORE_COLUMNS = ["Agent", "Mean", "95% interval", "Over", "Graded", "Errors", "Errors as 0"]
PASS_NOTE = "The chance of a full score in k attempts, on the problems with k or more graded."


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    # So many columns, from the left, hold words. The rest hold figures.
    text_columns: int = 1
    # So many columns, from the right, hold paths or sentences. A terminal prints them whole, under the row.
    path_columns: int = 0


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


def summary_tables(report: Report) -> list[Table]:
    """The report's main tables, less those that would be empty."""
    agents = report.agents
    metrics = {row.agent: row.metrics for row in agents} if has_metrics(report) else {}
    tables = [
        Table("Scores", SCORE_COLUMNS, list(map(_score_cells, agents)), scores_note(report)),
        baseline_table(report),
        _estimates_table("Metrics", "Metric", metrics),
        _estimates_table("Gate failure rates", "Gate", {row.agent: row.gate_failure_rates for row in agents}),
        _estimates_table("pass@k", "k", {row.agent: row.pass_at_k for row in agents}, PASS_NOTE),
        _criteria_table(report),
        spend_table(report),
        _judges_table(report),
        trouble_table(report),
        commits_table(report),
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


def _score_cells(row: AgentSummary | CategorySummary) -> list[str]:
    return [
        row.agent,
        _mean(row.score),
        span(row.score),
        denominator(row.score),
        f"{row.graded:,}/{row.planned:,}",
        whole(row.errors),
        _mean(row.score_with_errors_as_zero),
    ]


def baseline_table(report: Report) -> Table:
    def cells(gap: Difference | None) -> list[str]:
        if gap is None:
            return ["no overlap", *[NOTHING] * 5]
        record = f"{gap.wins}/{gap.ties}/{gap.losses}"
        chance = "<0.001" if gap.sign_test_p < 0.001 else figure(gap.sign_test_p)
        return [verdict(gap), figure(gap.mean, "+"), span(gap, "+"), denominator(gap), record, chance]

    others = [row for row in report.agents if report.baseline not in (None, row.agent)]
    rows = [[row.agent, *cells(row.versus_baseline)] for row in others]
    header = ["Agent", "Verdict", "Gap", "95% interval", "Over", "W/T/L", "Sign p"]
    note = "Paired where both have a score. Sign p tests the wins against the losses."
    return Table(f"Against {report.baseline}", header, rows, note, text_columns=2)


def _estimates_table(title: str, label: str, agents: dict[str, dict[str, Estimate]], note: str = "") -> Table:
    """`agents` has each agent's estimates by name."""
    rows = [
        [name, agent, figure(found.mean), span(found), denominator(found)]
        for name in dict.fromkeys(name for estimates in agents.values() for name in estimates)
        for agent, estimates in agents.items()
        if (found := estimates.get(name))
    ]
    return Table(title, [label, "Agent", "Mean", "95% interval", "Over"], rows, note, text_columns=2)


def total_cost(row: AgentSummary) -> str:
    if row.unpriced_trials:
        return "unknown" if row.cost_usd is None else f"at least {dollars(row.cost_usd)}"
    return dollars(row.cost_usd)


def spend_table(report: Report) -> Table:
    rows = [
        [
            row.agent,
            *map(whole, (row.input_tokens, row.cached_tokens, row.output_tokens)),
            total_cost(row),
            dollars(row.cost_per_trial_usd),
        ]
        for row in report.agents
        if row.input_tokens is not None
    ]
    header = ["Agent", "Input", "Of it cached", "Output", "Cost", "Per trial"]
    return Table("Tokens and cost", header, rows, "Errors are included. Earlier tries are not.")


def _criteria_table(report: Report) -> Table:
    shown, more = report.lost_criteria[:MOST_CRITERIA], report.lost_criteria[MOST_CRITERIA:]
    rows = [[row.criterion, row.agent, row.task, row.reason, f"{row.lost:,}/{row.judged:,}"] for row in shown]
    note = "The task and the reason are those of the lowest verdict."
    note += f" JSON lists {len(more):,} more." if more else ""
    return Table("Criteria that lost credit", ["Criterion", "Agent", "Task", "Reason", "Lost"], rows, note, 4)


def _judges_table(report: Report) -> Table:
    rows = [
        [
            row.model,
            *map(whole, (row.trials, row.input_tokens, row.output_tokens)),
            "unknown" if row.cost_usd is None else dollars(row.cost_usd),
        ]
        for row in report.judges
    ]
    return Table("The judge's tokens and cost", ["Judge", "Trials", "Input", "Output", "Cost"], rows)


def trouble_table(report: Report) -> Table:
    rows = []
    for row in report.agents:
        rows += [[row.agent, kind, "error, no score", whole(n)] for kind, n in row.error_kinds.items()]
        rows += [[row.agent, f"agent stopped: {stop}", "graded", whole(n)] for stop, n in row.stops.items()]
        rows += [[row.agent, kind, "flagged", whole(n)] for kind, n in row.flags.items()]
        # Jobs from before there were flags have only this.
        if row.tampered and not row.flags.keys() & {"tampering", "suspect_changes"}:
            rows.append([row.agent, "tampering", "flagged", whole(row.tampered)])
    header = ["Agent", "What", "Outcome", "Trials"]
    return Table("Errors, early stops and flags", header, rows, text_columns=3)


def commits_table(report: Report) -> Table:
    rows = [[one.url, one.commit] for one in report.commits[:MOST_COMMITS]]
    note = f"The JSON has all {len(report.commits):,}." if len(report.commits) > MOST_COMMITS else ""
    return Table("Tasks from git", ["Repository", "Commit"], rows, note, text_columns=2)


def within_jobs(jobs: list[str]) -> Callable[[str], str]:
    """A way to write paths from their job's name on, for a page that is read on another machine."""

    def place(path: str) -> str:
        job = next((job for job in jobs if Path(path).is_relative_to(job)), None)
        return str(Path(path).relative_to(Path(job).parent)) if job else path

    return place


def changed_scores_table(report: Report, most: int, place: Callable[[str], str]) -> Table:
    """The first `most` scores that are not as first graded. `place` says how to write a path."""
    rows = [
        [
            one.task,
            one.agent,
            figure(one.score_as_graded),
            figure(one.score),
            one.why,
            ", ".join(map(place, one.logs_as_graded)),
            ", ".join(map(place, one.logs)),
        ]
        for one in report.changed_scores[:most]
    ]
    more = len(report.changed_scores) - len(rows)
    header = ["Task", "Agent", "As graded", "Score", "Why", "Logs as graded", "Logs that count"]
    note = f"And {more:,} more. --json lists them all." if more else ""
    return Table("Changed scores", header, rows, note, text_columns=2, path_columns=3)


def categories_table(key: str, categories: list[CategorySummary]) -> Table:
    rows = [[one.category or "(none)", *_score_cells(one)] for one in categories]
    return Table(f"By {key}", [key, *SCORE_COLUMNS], rows, text_columns=2)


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


def _status(trial: TrialResult) -> str:
    details = [*([trial.error.kind] if trial.error else []), *flag_kinds(trial)]
    return f"{trial.status}: {', '.join(details)}" if details else trial.status


def trials_table(trials: list[TrialResult]) -> Table:
    rows = [
        [
            trial.task,
            trial.agent,
            _status(trial),
            NOTHING if trial.seed is None else str(trial.seed),
            str(trial.attempt),
            figure(trial.score),
        ]
        for trial in trials
    ]
    return Table("Trials", ["Task", "Agent", "Status", "Seed", "Attempt", "Score"], rows, text_columns=3)
