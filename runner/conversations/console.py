"""The lines that `runner test` prints."""

from runner.common.text import count, shortened
from runner.conversations.matchers import same_tool, show
from runner.records.test_report import CaseResult, SuiteReport, ToolInvocation, TurnResult

LONGEST_REASON = 300


def case_lines(index: int, case: CaseResult, verbose: bool) -> list[str]:
    turns = case.all_turns
    tally = [count(len(turns), "turn")]
    if not case.passed:
        passed, skipped = sum(turn.passed for turn in turns), sum(turn.skipped for turn in turns)
        tally += [f"{passed} passed", f"{len(turns) - passed - skipped} failed"]
        tally += [f"{skipped} skipped"] if skipped else []
    lines = [f"  {_mark(case.passed)} {_one_line(case.title(index))} ({', '.join(tally)})"]
    for turn in turns:
        if verbose or case.passed or not turn.passed:
            lines.append(f"    turn {turn.number}: {_turn(turn, verbose)}")
        if verbose and turn.response is not None:
            lines.append(f"      reply: {_one_line(turn.response)}")
    return lines


def summary_line(report: SuiteReport, seconds: float) -> str:
    summary = report.summary
    unchecked = f" ({summary.turns_unchecked:,} with nothing checked)" if summary.turns_unchecked else ""
    turns = f"{count(summary.turns_passed, 'turn')} passed{unchecked}, {summary.turns_failed:,} failed"
    turns += f", {summary.turns_skipped:,} skipped" if summary.turns_skipped else ""
    # One failure in a thousand must not read as 100%.
    rate = min(round(summary.pass_rate), 99 if summary.failed else 100)
    parts = [f"{summary.passed}/{summary.total_tests} passed ({rate}%)", turns, f"{seconds:.1f}s"]
    parts += ["[scripted model]"] if report.scripted else []
    parts += ["[interrupted]"] if report.interrupted else []
    return "   ".join(parts)


def _turn(turn: TurnResult, verbose: bool) -> str:
    asserted = [match.expected_tool for match in turn.arg_match_details or [] if match.args_asserted]
    matched = {match.matched_call_index for match in turn.arg_match_details or [] if match.args_asserted}
    calls = [
        _call(call, verbose or index in matched or any(same_tool(name, call.name) for name in asserted))
        for index, call in enumerate(turn.tool_invocations)
    ]
    failed = [metric.error or metric.reasoning or "" for metric in turn.metric_results if not metric.passed]
    parts = [
        "nothing checked" if turn.unchecked else "",
        " ".join(f"{metric.metric_name}={round(metric.score, 3)}" for metric in turn.metric_results),
        f"tools=[{', '.join(calls)}]" if calls else "",
        "; ".join(_one_line(reason) for reason in [*failed, *turn.errors] if reason),
    ]
    return f"{_mark(turn.passed)} {'  '.join(part for part in parts if part)}".rstrip()


def _call(call: ToolInvocation, with_arguments: bool) -> str:
    name = f"{call.agent}:{call.name}" if call.agent else call.name
    arguments = ", ".join(f"{key}={show(value)}" for key, value in call.args.items())
    return _one_line(f"{name}({arguments})" if with_arguments else name)


def _mark(passed: bool) -> str:
    return "✓" if passed else "✗"


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), LONGEST_REASON)
