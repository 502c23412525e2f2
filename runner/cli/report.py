"""`runner report`: the figures of one job or several."""

import atexit
import gc
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.options import Json, new_command
from runner.cli.output import cell, console, note, table, warn
from runner.common.errors import InputError

if TYPE_CHECKING:
    from runner.records.trial import TrialResult
    from runner.report.model import Report
    from runner.report.tables import Table

app = new_command()


class By(StrEnum):
    agent = "agent"
    task = "task"
    trial = "trial"


@app.command(epilog="Example: runner report jobs/nightly --baseline openai/gpt-5 --markdown")
def report(
    jobs: Annotated[
        list[Path], typer.Argument(metavar="JOB", help="Job folders or shards, ours or Harbor's.")
    ],
    baseline: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="Compare the other agents with this one, task by task."),
    ] = None,
    by: Annotated[
        By,
        typer.Option(
            metavar="agent|task|trial", help="Add a table of tasks or trials. For --csv, what a row is."
        ),
    ] = By.agent,
    mix_versions: Annotated[
        bool, typer.Option("--mix-versions", help="Treat tasks of one name as one task, even if edited.")
    ] = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
    as_html: Annotated[
        bool, typer.Option("--html", help="Write one self-contained page, report.html.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")
    ] = None,
) -> None:
    """Show mean scores with their intervals, errors, metrics, pass@k and cost."""
    # Trials are many small objects that all stay in use. Collecting, also at exit, is a third of the time.
    gc.disable()
    atexit.register(gc.freeze)
    from runner.records.job import load_job
    from runner.report.merge import merge
    from runner.report.model import build_report

    form = _form({"markdown": as_markdown, "csv": as_csv, "json": as_json, "html": as_html}, output, jobs)
    merged = merge([load_job(job) for job in jobs], mix_versions=mix_versions)
    figures = build_report(merged, baseline)
    for warning in figures.warnings:
        warn(warning)
    if form is None:
        _print(figures, _extra_tables(figures, merged.trials, by))
    else:
        _write(
            _render(form, figures, merged.trials, by), output or (Path("report.html") if as_html else None)
        )


def _form(flags: dict[str, bool], output: Path | None, jobs: list[Path]) -> str | None:
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1:
        raise InputError(f"--{chosen[0]} and --{chosen[1]} are two formats. Choose one.")
    if output and not chosen:
        raise InputError("--output needs a format. Add --markdown, --csv, --json or --html.")
    for job in jobs:
        if job.suffix in (".html", ".csv", ".md") and not job.is_dir():
            raise InputError(f"{job} is not a job folder. To write the report there, use -o {job}.")
    return chosen[0] if chosen else None


def _extra_tables(figures: "Report", trials: list["TrialResult"], by: By) -> list["Table"]:
    from runner.report.tables import tasks_table, trials_table

    return [] if by is By.agent else [tasks_table(figures) if by is By.task else trials_table(trials)]


def _print(figures: "Report", extra: list["Table"]) -> None:
    from runner.report.tables import summary_tables, totals

    def one_line(text: str) -> str:
        # A line break in a name could forge a row.
        return text.replace("\n", "\\n")

    out = console()
    out.print(totals(figures))
    for part in [*summary_tables(figures), *extra]:
        drawn = table(*map(one_line, part.header), text_columns=part.text_columns)
        for row in part.rows:
            drawn.add_row(*(cell(one_line(text)) for text in row))
        out.print(cell(f"\n{one_line(part.title)}", "bold cyan"))
        out.print(drawn)
        if part.note:
            out.print(cell(part.note, "dim"))


def _render(form: str, figures: "Report", trials: list["TrialResult"], by: By) -> str:
    from runner.report import markdown, spreadsheet

    if form == "json":
        return json.dumps(figures.to_json(), indent=2, allow_nan=False) + "\n"
    if form == "markdown":
        return markdown.to_markdown(figures, _extra_tables(figures, trials, by))
    if form == "html":
        from runner.viewer.job_page import standalone_page

        return standalone_page(figures, trials)
    if by is By.trial:
        return spreadsheet.trials_csv(trials)
    return spreadsheet.tasks_csv(figures) if by is By.task else spreadsheet.agents_csv(figures)


def _write(text: str, output: Path | None) -> None:
    if output is None:
        sys.stdout.write(text)
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Choose another with -o.") from None
    note(f"Wrote {output}")
