"""`runner test`: run an agent's conversations and check its replies and tool calls."""

import signal
import sys
import time
from contextlib import redirect_stdout
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runner.cli.options import Json, new_command
from runner.cli.output import print_json, warn
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled, InputError
from runner.common.text import count, printable
from runner.models.providers.vendors import VENDORS

if TYPE_CHECKING:
    from runner.conversations.suite import Suite
    from runner.records.test_report import CaseResult, SuiteReport

app = new_command()


class Format(StrEnum):
    json = "json"
    markdown = "markdown"
    junit = "junit"
    html = "html"


@app.command(epilog="Example: runner test agent.yaml --parallel-test-cases 4 --output report.xml")
def test(
    agent_yaml: Annotated[Path, Argument(metavar="AGENT_YAML", help="The agent and its test cases.")] = Path(
        "agent.yaml"
    ),
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Also write the report here.")
    ] = None,
    form: Annotated[
        Format | None,
        Option(
            "--format",
            metavar="json|markdown|junit|html",
            help="Of --output. Default: markdown for .md, junit for .xml, html for .html, else json.",
        ),
    ] = None,
    parallel_test_cases: Annotated[int | None, Option(min=1, metavar="N", help="Cases at once.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The limit for each turn.")] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Run only the first N cases.")] = None,
    script: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the replies from this file instead of a model. Needs no key."),
    ] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show every turn, reply and argument.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show only the summary.")] = False,
    as_json: Json = False,
) -> None:
    """Test an agent's replies and tool calls in multi-turn conversations."""
    from runner.conversations.report.saving import check_output, write_output
    from runner.conversations.suite import load_suite

    if verbose and quiet:
        raise InputError("--verbose and --quiet contradict each other. Give one.")
    if form and not output:
        raise InputError("--format says how to write --output. Give that too.")
    flags = {"parallel_test_cases": parallel_test_cases, "llm_timeout": timeout}
    flags |= {"verbose": verbose, "quiet": quiet} if verbose or quiet else {}
    # The user's tools and graders may print too, even while they are imported.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        suite = load_suite(agent_yaml, flags, script)
        notices = () if script else VENDORS[suite.config.model.provider].notices
        for warning in (*suite.warnings, *notices):
            warn(warning)
        if output:
            check_output(output, suite.sources)
        report = _run(replace(suite, cases=suite.cases[:limit]))
    if as_json:
        print_json(report.document())
    if output:
        write_output(report, output, form)
    if report.interrupted:
        raise Cancelled("Interrupted. The report holds the cases that had ended.")
    raise typer.Exit(1 if report.summary.failed else 0)


def _run(suite: "Suite") -> "SuiteReport":
    from runner.conversations.console import case_lines, summary_line
    from runner.conversations.report.saving import save_history
    from runner.conversations.suite_run import run_suite
    from runner.records.test_report import SCRIPTED_NOTICE

    execution, cancel, started = suite.execution, Cancel(), time.monotonic()
    cases = count(len(suite.cases), "test case")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: cancel.request("Interrupted."))

    def say(*lines: str, always: bool = False) -> None:
        if always or not execution.quiet:
            print(printable("\n".join(lines)) + "\n", end="", flush=True)

    def show(index: int, case: "CaseResult") -> None:
        say(*case_lines(index, case, execution.verbose))

    say(f"Running {cases} with parallel_test_cases={execution.parallel_test_cases}")
    if suite.script:
        say(SCRIPTED_NOTICE)
    report = run_suite(suite, show, cancel)
    say("")
    say(summary_line(report, time.monotonic() - started), always=True)
    try:
        saved = save_history(report)
    except OSError as error:
        warn(f"the report was not saved under {suite.config.path.parent / 'results'}: {error.strerror}")
    else:
        say(*(f"Saved {path}" for path in saved))
    return report
