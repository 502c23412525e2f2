"""`runner compare`: whether a new job did worse than an earlier one, and where."""

import gc
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runner.cli.options import Json, new_command, one_format
from runner.cli.output import cell, console, note, print_file, print_json, print_table, short_path, warn

if TYPE_CHECKING:
    from runner.report.comparison import Comparison

app = new_command()
MOST_TASKS = 10
COLOURS = {"worse": "red", "better": "green", "unclear": "yellow"}


class FailIf(StrEnum):
    worse = "worse"


@app.command(epilog="Example: runner compare jobs/yesterday jobs/today --fail-if worse")
def compare(
    base: Annotated[Path, Argument(metavar="BASE", help="The earlier job, ours or Harbor's.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The job to judge against it.")],
    base_agent: Annotated[
        str | None, Option("--base-agent", metavar="AGENT", help="Of several in BASE. Default: pair by name.")
    ] = None,
    new_agent: Annotated[
        str | None, Option("--new-agent", metavar="AGENT", help="Of several in NEW. Default: pair by name.")
    ] = None,
    fail_if: Annotated[
        FailIf | None,
        Option("--fail-if", metavar="worse", help="Exit 1 on this verdict, or if nothing could be compared."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="List every task that changed.")] = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    as_json: Json = False,
) -> None:
    """Say whether a job did worse than an earlier one, and on which tasks."""
    # Trials are many small objects that all stay in use, so collecting only takes time.
    gc.disable()
    from runner.report import comparison
    from runner.report.lean import load_lean
    from runner.report.markdown import comparison_markdown

    one_format(json=as_json, markdown=as_markdown)
    found = comparison.compare(load_lean(base), load_lean(new), base_agent=base_agent, new_agent=new_agent)
    for warning in found.warnings:
        warn(warning)
    most = None if everything else MOST_TASKS
    if as_json:
        print_json(found.to_json())
    elif as_markdown:
        print_file(comparison_markdown(found, most))
    else:
        _print(found, most)
    if fail_if and (found.verdict == fail_if or any(pair.gap is None for pair in found.pairs)):
        cause = "the new job is worse" if found.verdict == fail_if else "nothing could be compared"
        sys.stdout.flush()
        note(f"--fail-if {fail_if}: {cause}.")
        raise typer.Exit(1)


def _print(found: "Comparison", most: int | None) -> None:
    from runner.report.comparison_tables import comparison_tables, headline, pair_name, remarks

    out = console()
    out.print(cell(f"Base: {short_path(found.base)}\nNew:  {short_path(found.new)}"), soft_wrap=True)
    for pair in found.pairs:
        out.print(cell(f"\n{pair_name(pair)}", "bold"), soft_wrap=True)
        out.print(cell(headline(pair), f"bold {COLOURS[pair.verdict]}"), soft_wrap=True)
        for line in remarks(pair):
            out.print(cell(line), soft_wrap=True)
        for table in comparison_tables(pair, most, short_path):
            print_table(out, table)
