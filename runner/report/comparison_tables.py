"""A comparison as sentences and tables, which the terminal, Markdown and the pages all print."""

from collections.abc import Callable
from statistics import fmean

from runner.common.limits import TOLERANCE
from runner.common.text import count, listed
from runner.report.comparison import AgentComparison
from runner.report.model import AgentSummary
from runner.report.tables import NOTHING, Table, denominator, dollars, figure, span, total_cost, whole


def pair_name(pair: AgentComparison) -> str:
    return pair.new.agent if pair.new.agent == pair.base.agent else f"{pair.base.agent} -> {pair.new.agent}"


def headline(pair: AgentComparison) -> str:
    """The verdict, and what it rests on."""
    if (gap := pair.gap) is None:
        return "unclear: no task has a score in both jobs."
    interval = "no interval" if gap.low is None else f"95% interval {span(gap, '+')}"
    return (
        f"{pair.verdict}: the gap is {figure(gap.mean, '+')} ({interval}) over {denominator(gap)}. "
        f"{gap.losses:,} fell, {gap.wins:,} rose and {gap.ties:,} stayed."
    )


def remarks(pair: AgentComparison) -> list[str]:
    """What would settle an unclear verdict, and which tasks are in one job only."""
    lines = []
    if pair.gap and pair.more_needed:
        more = count(pair.more_needed, f"more {pair.gap.unit}")
        lines.append(f"Roughly {more} would settle a gap of this size.")
    elif pair.gap and pair.gap.low is None and abs(pair.gap.mean) > TOLERANCE:
        lines.append("Scores outside 0 to 1 have no interval until the gaps differ from one another.")
    elif pair.gap and pair.verdict == "unclear":
        lines.append("The gap is 0 or next to it, so more tasks would only narrow the interval.")
    for side, tasks in (("base", pair.only_base), ("new", pair.only_new)):
        if tasks:
            lines.append(f"{count(len(tasks), 'task')} in the {side} job only: {listed(tasks)}.")
    return lines


def comparison_tables(pair: AgentComparison, most: int | None, place: Callable[[str], str]) -> list[Table]:
    """Each list of tasks is cut to `most` rows. `place` says how to write a trial's folder."""
    setup = [[one.setting, one.base, one.new] for one in pair.setup]
    tables = [
        totals_table(pair),
        Table("What differs in the set-up", ["Setting", "Base", "New"], setup, text_columns=3),
        _changes_table(pair, most, place),
        _unscored_table(pair, most, place),
    ]
    return [table for table in tables if table.rows]


def totals_table(pair: AgentComparison) -> Table:
    base, new, rows = pair.base, pair.new, []
    if pair.tasks:
        before, after = fmean(one.base for one in pair.tasks), fmean(one.new for one in pair.tasks)
        rows.append(["Mean on the paired tasks", figure(before), figure(after), figure(after - before, "+")])
    rows += [_count_row("Graded", base.graded, new.graded), _count_row("Errors", base.errors, new.errors)]
    rows += _kind_rows("Error", base.error_kinds, new.error_kinds)
    if base.unfinished or new.unfinished:
        rows.append(_count_row("Unfinished", base.unfinished, new.unfinished))
    rows += [_count_row("Flagged", base.flagged, new.flagged), *_kind_rows("Flag", base.flags, new.flags)]
    return Table("Totals", ["", "Base", "New", "Change"], rows + _cost_rows(base, new))


def _count_row(name: str, before: int, after: int) -> list[str]:
    return [name, whole(before), whole(after), f"{after - before:+,}" if after != before else "0"]


def _kind_rows(name: str, base: dict[str, int], new: dict[str, int]) -> list[list[str]]:
    return [_count_row(f"{name}: {kind}", base.get(kind, 0), new.get(kind, 0)) for kind in base | new]


def _cost_rows(base: AgentSummary, new: AgentSummary) -> list[list[str]]:
    def change(before: float | None, after: float | None) -> str:
        if before is None or after is None or base.unpriced_trials or new.unpriced_trials:
            return NOTHING
        return f"{'-' if after < before - TOLERANCE else '+'}{dollars(round(abs(after - before), 9))}"

    if base.input_tokens is None and new.input_tokens is None:
        return []
    each = base.cost_per_trial_usd, new.cost_per_trial_usd
    return [
        ["Cost", total_cost(base), total_cost(new), change(base.cost_usd, new.cost_usd)],
        ["Cost per trial", *map(dollars, each), change(*each)],
    ]


def _changes_table(pair: AgentComparison, most: int | None, place: Callable[[str], str]) -> Table:
    changed = [one for one in pair.tasks if abs(one.difference) > TOLERANCE]
    rows = [
        [
            one.task + (" (edited)" if one.edited else ""),
            figure(one.base),
            figure(one.new),
            figure(one.difference, "+"),
            place(one.base_trial),
            place(one.new_trial),
        ]
        for one in changed[:most]
    ]
    header = ["Task", "Base", "New", "Change", "Base trial", "New trial"]
    return Table("Tasks that changed, largest first", header, rows, _rest(len(changed), most), path_columns=2)


def _unscored_table(pair: AgentComparison, most: int | None, place: Callable[[str], str]) -> Table:
    rows = [
        [one.task, figure(one.base), figure(one.new), place(one.trial) if one.trial else "not run"]
        for one in pair.unscored[:most]
    ]
    title, header = "Tasks left out for want of a score", ["Task", "Base", "New", "Trial"]
    return Table(title, header, rows, _rest(len(pair.unscored), most), path_columns=1)


def _rest(total: int, most: int | None) -> str:
    return f"And {total - most:,} more. --all lists them." if most is not None and total > most else ""
