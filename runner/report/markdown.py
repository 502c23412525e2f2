"""A report as GitHub-flavoured Markdown."""

from collections.abc import Iterable

from runner.common import markdown
from runner.report.model import Report
from runner.report.tables import Table, summary_tables, totals


def to_markdown(report: Report, extra: Iterable[Table] = ()) -> str:
    warnings = [f"> Warning: {markdown.inline(warning)}" for warning in report.warnings]
    tables = map(_table, [*summary_tables(report), *extra])
    return "\n\n".join([f"{totals(report)}.", *warnings, *tables]) + "\n"


def _table(table: Table) -> str:
    drawn = markdown.table(table.header, table.rows, table.text_columns)
    return "\n\n".join(filter(None, [f"## {markdown.inline(table.title)}", drawn, table.note]))
