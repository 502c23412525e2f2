"""`runner report`: the figures of one job or several."""

import gc
import json
import math
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runner.cli import options
from runner.cli.output import console, note, print_file, print_table, short_path, warn, writing_to
from runner.common.errors import InputError

if TYPE_CHECKING:
    from runner.report.categories import CategorySummary
    from runner.report.merge import Merged
    from runner.report.model import Report
    from runner.report.tables import Table

app = options.new_command()
METADATA = "metadata."
MOST_CHANGED = 5


@dataclass(frozen=True)
class _Contents:
    figures: "Report"
    merged: "Merged"
    by: str
    # Empty unless it is by a key of the metadata.
    categories: list["CategorySummary"]


@app.command(epilog="Example: runner report jobs/nightly --baseline openai/gpt-6.1-sol --markdown")
def report(
    jobs: Annotated[list[Path], Argument(metavar="JOB", help="Job folders or shards, ours or Harbor's.")],
    baseline: Annotated[
        str | None, Option(metavar="AGENT", help="Compare the other agents with this one, task by task.")
    ] = None,
    by: Annotated[
        str,
        Option(metavar="WHAT", help="Add a table by task, trial or metadata.KEY. For --csv, what a row is."),
    ] = "agent",
    min_mean: Annotated[float | None, options.min_mean()] = None,
    mix_versions: Annotated[
        bool, Option("--mix-versions", help="Treat tasks of one name as one task, even if edited.")
    ] = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: options.Json = False,
    as_junit: Annotated[bool, Option("--junit", help="Print JUnit XML, a case for each trial.")] = False,
    as_html: Annotated[bool, Option("--html", help="Write one self-contained page, report.html.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write to this file.")
    ] = None,
) -> None:
    """Show mean scores with their intervals, errors, flags, metrics, pass@k and cost."""
    # Trials are many small objects that all stay in use. Collecting them is a third of the time.
    gc.disable()
    from runner.records.store import REPORT
    from runner.report.categories import by_category
    from runner.report.lean import load_lean
    from runner.report.merge import abridged, merge
    from runner.report.model import build_report

    form = options.one_format(markdown=as_markdown, csv=as_csv, json=as_json, junit=as_junit, html=as_html)
    if output and not form:
        raise InputError("--output needs a format. Add --markdown, --csv, --json, --junit or --html.")
    for job in jobs:
        if job.suffix in (".html", ".csv", ".md", ".xml") and not job.is_dir():
            raise InputError(f"{job} is not a job folder. To write the report there, use -o {job}.")
    key = by.removeprefix(METADATA) if by.startswith(METADATA) else ""
    if not key and by not in ("agent", "task", "trial"):
        raise InputError(f"--by is {by!r}. Write agent, task, trial or a key such as metadata.category.")
    if min_mean is not None and not math.isfinite(min_mean):
        raise InputError(f"--min-mean is {min_mean}. Give a number, such as 0.8.")
    loaded = [load_lean(job) for job in jobs]
    merged = merge(loaded, mix_versions=mix_versions)
    figures = build_report(merged, baseline)
    categories = by_category(loaded, merged, key, figures.warnings) if key else []
    warnings = abridged(figures.warnings, loaded)
    for warning in warnings:
        warn(warning)
    contents = _Contents(figures if as_json else replace(figures, warnings=warnings), merged, by, categories)
    if form is None:
        _print(contents)
    elif output or as_html:
        path, text = output or Path(REPORT), _render(form, contents)
        with writing_to(path):
            path.write_text(text, encoding="utf-8")
        note(f"Wrote {path}")
    else:
        print_file(_render(form, contents))
    if min_mean is not None:
        _gate(merged, min_mean)


def _extra_tables(contents: _Contents) -> list["Table"]:
    from runner.report import tables

    if contents.categories:
        return [tables.categories_table(contents.by.removeprefix(METADATA), contents.categories)]
    if contents.by == "task":
        return [tables.tasks_table(contents.figures)]
    return [tables.trials_table(contents.merged.trials)] if contents.by == "trial" else []


def _print(contents: _Contents) -> None:
    from runner.report.tables import changed_scores_table, summary_tables, totals

    out = console()
    out.print(totals(contents.figures))
    changed = changed_scores_table(contents.figures, MOST_CHANGED, short_path)
    for table in [*summary_tables(contents.figures), changed, *_extra_tables(contents)]:
        if table.rows:
            print_table(out, table)


def _render(form: str, contents: _Contents) -> str:
    from runner.report import junit, markdown

    figures, trials = contents.figures, contents.merged.trials
    if form == "json":
        more = {"categories": list(map(asdict, contents.categories))} if contents.categories else {}
        return json.dumps(figures.to_json() | more, indent=2, allow_nan=False) + "\n"
    if form == "junit":
        return junit.to_junit(contents.merged)
    if form == "markdown":
        return markdown.to_markdown(figures, _extra_tables(contents))
    if form == "html":
        from runner.viewer.job_page import standalone_page

        # The page has its own tables of tasks and trials.
        return standalone_page(figures, trials, _extra_tables(contents) if contents.categories else [])
    from runner.report import spreadsheet  # Only CSV needs pandas.

    if contents.categories:
        return spreadsheet.categories_csv(contents.categories)
    if contents.by == "trial":
        return spreadsheet.trials_csv(trials)
    return spreadsheet.tasks_csv(figures) if contents.by == "task" else spreadsheet.agents_csv(figures)


def _gate(merged: "Merged", least: float) -> None:
    from runner.records.job import slot_of
    from runner.report.gate import gate_means, shortfalls

    scores = [(slot_of(trial), trial.score) for trial in merged.trials]
    means = gate_means([*scores, *((slot, None) for slot in merged.missing)])
    lines = shortfalls(means, least)
    if merged.unassigned or not means:
        lines.append("--min-mean is not met, since trials have no result and the job does not say whose.")
    sys.stdout.flush()
    for line in lines:
        note(line)
    if lines:
        raise typer.Exit(1)
