"""`runner scan`: the trials that are worth a person's look."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runner.cli.options import Json, new_command
from runner.cli.output import cell, console, short_path, warn
from runner.common.text import count

if TYPE_CHECKING:
    from rich.text import Text

    from runner.report.scan.findings import ScanFinding
    from runner.report.scan.trials import Scanner

app = new_command()
FORMAT = 1
# Every trial is printed until there have been so many. After that, only the first few with each kind.
MOST_LISTED, MOST_ALIKE = 10, 3
MOST_WARNINGS = 10


@app.command(epilog="Example: runner scan jobs/nightly --grep 'pip install'")
def scan(
    jobs: Annotated[list[Path], Argument(metavar="JOB", help="Job folders, ours or Harbor's.")],
    grep: Annotated[
        str | None,
        Option("--grep", metavar="REGEX", help="Also find this in what agents said, ran, saw and changed."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="List every finding, however many there are.")] = False,
    as_json: Json = False,
) -> None:
    """Find trials that looked for tests or solutions, wrote rewards, edited tests or were flagged."""
    from runner.records.job import load_job
    from runner.report.scan.trials import Scanner

    scanner = Scanner(grep)
    opened = {job.dir: job for job in map(load_job, jobs)}
    found = (findings for job in opened.values() for findings in scanner.job(job))
    if as_json:
        _print_json(found, scanner, list(opened))
    else:
        _print(found, scanner, everything=everything)
    sys.stdout.flush()
    for warning in scanner.warnings()[:MOST_WARNINGS]:
        warn(warning)
    if more := scanner.warnings()[MOST_WARNINGS:]:
        warn(f"{len(more):,} more files were not scanned. --json names them all.")


def _print_json(found: Iterator[list["ScanFinding"]], scanner: "Scanner", jobs: list[Path]) -> None:
    """One document, written as the findings come, with the totals after them."""
    print(f'{{\n  "format": {FORMAT},\n  "findings": [', end="")
    kinds, separator = Counter[str](), "\n"
    for findings in found:
        kinds.update({finding.kind: 1 for finding in findings})
        for finding in findings:
            print(separator + textwrap.indent(json.dumps(vars(finding), indent=2), "    "), end="")
            separator = ",\n"
    totals = {"jobs": list(map(str, jobs)), "trials": scanner.trials, "kinds": dict(kinds.most_common())}
    rest = json.dumps({**totals, "warnings": scanner.warnings()}, indent=2)
    print(("\n  ]," if kinds else "],") + rest.removeprefix("{"))


def _print(found: Iterator[list["ScanFinding"]], scanner: "Scanner", *, everything: bool) -> None:
    out, kinds = console(), Counter[str]()
    trials = shown = 0
    for findings in found:
        # The first of each kind, which is the last to be put in.
        firsts = {finding.kind: finding for finding in reversed(findings)}
        kinds.update(firsts.keys())
        trials += 1
        if everything or trials <= MOST_LISTED or any(kinds[kind] <= MOST_ALIKE for kind in firsts):
            shown += 1
            listed = [one for one in findings if everything or firsts[one.kind] is one]
            out.print(_describe(listed), soft_wrap=True)
    read = count(scanner.trials, "trial")
    out.print(cell(f"{trials:,} of {read} to look at." if trials else f"Nothing found in {read}.", "bold"))
    for kind, number in kinds.most_common():
        out.print(cell(f"  {number:>{len(f'{trials:,}')},} {kind}"))
    if shown < trials:
        out.print(f"{trials - shown:,} of them are not shown. --all and --json list every finding.")


def _describe(findings: list["ScanFinding"]) -> "Text":
    from runner.cli.trial_text import number, title

    first = findings[0]
    text = cell(f"{title(first)}: score {number(first.score)}", "bold")
    text += cell(f"\n  in {short_path(first.dir)}\n")
    for one in findings:
        text += cell(f"  {one.kind}", "yellow") + cell(f"  {one.place}\n", "dim")
        text += cell(f"    {' '.join(one.evidence.split())}\n")
    return text
