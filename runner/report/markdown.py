"""A report or a comparison as GitHub-flavoured Markdown."""

from collections.abc import Iterable
from pathlib import Path

from runner.common import markdown
from runner.report.comparison import Comparison
from runner.report.comparison_tables import comparison_tables, headline, pair_name, remarks
from runner.report.model import Report
from runner.report.tables import Table, changed_scores_table, summary_tables, totals, within_jobs

MOST_CHANGED = 50


def to_markdown(report: Report, extra: Iterable[Table] = ()) -> str:
    changed = changed_scores_table(report, MOST_CHANGED, within_jobs(report.jobs))
    tables = [_table(table) for table in (*summary_tables(report), changed, *extra) if table.rows]
    return "\n\n".join([f"{totals(report)}.", *_warnings(report.warnings), *tables]) + "\n"


def comparison_markdown(found: Comparison, most: int | None) -> str:
    names = f"Base: {Path(found.base).name}. New: {Path(found.new).name}."
    parts = [markdown.inline(names), *_warnings(found.warnings)]
    for pair in found.pairs:
        parts += [f"## {markdown.inline(pair_name(pair))}", f"**{headline(pair)}**"]
        parts += map(markdown.inline, remarks(pair))
        tables = comparison_tables(pair, most, within_jobs([found.base, found.new]))
        parts += [_table(table, "###") for table in tables]
    return "\n\n".join(parts) + "\n"


def _warnings(warnings: list[str]) -> list[str]:
    return [f"> Warning: {markdown.inline(warning)}" for warning in warnings]


def _table(table: Table, level: str = "##") -> str:
    drawn = markdown.table(table.header, table.rows, None if table.path_columns else table.text_columns)
    return "\n\n".join(filter(None, [f"{level} {markdown.inline(table.title)}", drawn, table.note]))
