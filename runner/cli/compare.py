"""`runner compare`: whether a new job did worse than an earlier one, and where."""

import gc
import sys
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runner.cli.options import Json, new_command, one_format
from runner.cli.output import cell, console, note, print_file, print_json, print_table, short_path, warn
from runner.common.text import count

if TYPE_CHECKING:
    from runner.report.comparison import AgentComparison, Comparison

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
    from runner.report.merge import abridged

    one_format(json=as_json, markdown=as_markdown)
    jobs = load_lean(base), load_lean(new)
    found = comparison.compare(*jobs, base_agent=base_agent, new_agent=new_agent)
    warnings = abridged(found.warnings, jobs)
    for warning in warnings:
        warn(warning)
    most = None if everything else MOST_TASKS
    if as_json:
        print_json(found.to_json())
    elif as_markdown:
        print_file(comparison_markdown(replace(found, warnings=warnings), most))
    else:
        _print(found, most)
    if fail_if:
        _gate(found, fail_if)


def _gate(found: "Comparison", fail_if: FailIf) -> None:
    sys.stdout.flush()
    if found.verdict == fail_if or any(pair.gap is None for pair in found.pairs):
        cause = "the new job is worse" if found.verdict == fail_if else "nothing could be compared"
        note(f"--fail-if {fail_if}: {cause}.")
        raise typer.Exit(1)
    for pair in found.pairs:
        whose = f" for {pair.new.agent}" if found.pairs[1:] else ""
        for caveat in _caveats(pair):
            note(f"--fail-if {fail_if}: passed{whose}, but {caveat}")


def _caveats(pair: "AgentComparison") -> Iterator[str]:
    """What a passed gate has not checked."""
    from runner.report.statistics import FEWEST_FOR_A_VERDICT

    if (more := pair.new.errors - pair.base.errors) > 0:
        yield (
            f"it does not count errors, and the new job has {count(more, 'more error')} than the base. "
            "To count each as 0, gate on `runner report --min-mean` too."
        )
    if (gap := pair.gap) and pair.verdict == "unclear" and gap.n < FEWEST_FOR_A_VERDICT:
        yield (
            f"it compared only {count(gap.n, gap.unit)}. With scores from 0 to 1, no fall can fail it "
            f"on fewer than {FEWEST_FOR_A_VERDICT}, however many attempts each has."
        )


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
