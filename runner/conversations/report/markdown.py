"""The report as Markdown. Anyone's text is either fenced or escaped, so it cannot change the layout."""

from collections.abc import Iterator

from runner.common.markdown import fenced, inline, table
from runner.common.text import count
from runner.conversations.matchers import show
from runner.records.test_report import SCRIPTED_NOTICE, SuiteReport, TurnResult


def to_markdown(report: SuiteReport) -> str:
    return "\n\n".join(_report(report)) + "\n"


def _report(report: SuiteReport) -> Iterator[str]:
    summary = report.summary
    yield f"# Test Report: {inline(report.agent_name)}"
    if report.scripted:
        yield f"**{SCRIPTED_NOTICE}**"
    if report.interrupted:
        yield "**The run was interrupted. Cases that had not ended are missing.**"
    facts = {
        "configuration": report.agent_config_path,
        "time": report.timestamp,
        "runner": report.runner_version,
    }
    yield "\n".join(
        f"- {inline(key)}: {inline(value)}" for key, value in (facts | report.environment).items()
    )
    yield "## Summary"
    cases = [summary.total_tests, summary.passed, summary.failed, f"{summary.pass_rate:.5g}%"]
    turns = [summary.turns_passed, summary.turns_failed, summary.turns_skipped]
    yield table(
        ["Cases", "Passed", "Failed", "Pass rate", "Turns passed", "Turns failed", "Turns skipped", "Time"],
        [[*cases, *turns, f"{summary.total_duration_ms:,} ms"]],
    )
    if summary.turns_unchecked:
        yield f"**{count(summary.turns_unchecked, 'turn')} passed with nothing checked.**"
    if scores := summary.average_scores:
        yield "## Average scores"
        rows = [[name, f"{score:.3f}", summary.metrics_evaluated.get(name)] for name, score in scores.items()]
        yield table(["Metric", "Mean score", "Cases"], rows)
    for index, case in enumerate(report.results):
        yield f"## {inline(case.title(index))}: {_verdict(case.passed)}"
        for turn in case.all_turns:
            yield from _turn(turn)


def _turn(turn: TurnResult) -> Iterator[str]:
    mark = " (skipped)" if turn.skipped else " (nothing checked)" if turn.unchecked else ""
    yield f"### Turn {turn.number}: {_verdict(turn.passed)}{mark}"
    for label, text in (
        ("Input", turn.input),
        ("Response", turn.response),
        ("Ground truth", turn.ground_truth),
    ):
        if text is not None:
            yield f"{label}:\n\n{fenced(text)}"
    if turn.tool_invocations:
        rows = [
            [
                index,
                call.name,
                call.agent,
                show(call.args),
                f"error: {call.error}" if call.error else show(call.result),
            ]
            for index, call in enumerate(turn.tool_invocations)
        ]
        yield table(["Call", "Tool", "Subagent", "Arguments", "Result"], rows)
    if turn.expected_tools:
        names = (entry if isinstance(entry, str) else entry.get("name") for entry in turn.expected_tools)
        verdict = "matched" if turn.tools_matched else "not matched"
        yield f"Expected tools: {', '.join(map(inline, names))} ({verdict})"
    if turn.arg_match_details:
        yield "\n".join(
            f"- Expected {inline(match.expected_tool)} {inline(show(match.args_asserted))}: "
            + inline(match.unmatched_reason or f"matched call {match.matched_call_index}")
            for match in turn.arg_match_details
        )
    if turn.metric_results:
        scores = [
            [m.metric_name, f"{m.score:g}", m.threshold, _verdict(m.passed), m.error or m.reasoning]
            for m in turn.metric_results
        ]
        yield table(["Metric", "Score", "Threshold", "Verdict", "Reason"], scores)
    yield f"Time: {turn.execution_time_ms:,} ms"
    if turn.errors:
        yield "Errors:\n\n" + fenced("\n".join(turn.errors))


def _verdict(passed: bool) -> str:
    return "PASSED" if passed else "FAILED"
