"""Adding turns up into a case, and cases into a summary."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from runner.records.test_report import CaseResult, MetricScore, SuiteSummary, TokenUsage, TurnResult


def roll_up(
    name: str | None, turns: Sequence[TurnResult], files: list[str], timestamp: str, *, multi_turn: bool
) -> CaseResult:
    heading = {
        "test_name": name,
        "test_input": "\n---\n".join(turn.input for turn in turns),
        "agent_response": turns[-1].response,
        "processed_files": files,
        "timestamp": timestamp,
    }
    if not multi_turn:
        return CaseResult.model_validate({**dict(turns[0]), **heading})
    # By spelling, since to Python the matchers `true` and `1` are equal.
    expected = {repr(entry): entry for turn in turns for entry in turn.expected_tools or []}
    asserted = [turn.tools_matched for turn in turns if turn.tools_matched is not None]
    totals = {
        "turns": list(turns),
        "passed": all(turn.passed for turn in turns),
        "expected_tools": list(expected.values()) or None,
        "tool_calls": [name for turn in turns for name in turn.tool_calls],
        "tool_invocations": [call for turn in turns for call in turn.tool_invocations],
        "tools_matched": all(asserted) if asserted else None,
        "metric_results": [_mean(results) for results in _by_name(turns).values()],
        "execution_time_ms": sum(turn.execution_time_ms for turn in turns),
        "token_usage": _total_tokens(turn.token_usage for turn in turns),
        "errors": [f"[turn {turn.turn_index}] {error}" for turn in turns for error in turn.errors],
    }
    return CaseResult.model_validate({**heading, **totals})


def _total_tokens(usages: Iterable[TokenUsage | None]) -> TokenUsage | None:
    known = [usage for usage in usages if usage]
    totals = {field: sum(getattr(usage, field) for usage in known) for field in TokenUsage.model_fields}
    return TokenUsage(**totals) if known else None


def summarise(cases: Sequence[CaseResult]) -> SuiteSummary:
    passed = sum(case.passed for case in cases)
    turns = [turn for case in cases for turn in case.all_turns]
    metrics = _by_name(cases)
    return SuiteSummary(
        total_tests=len(cases),
        passed=passed,
        failed=len(cases) - passed,
        pass_rate=100 * passed / len(cases) if cases else 0,
        total_duration_ms=sum(case.execution_time_ms for case in cases),
        metrics_evaluated={name: len(results) for name, results in metrics.items()},
        average_scores={name: fmean(result.score for result in results) for name, results in metrics.items()},
        turns_passed=sum(turn.passed for turn in turns),
        turns_failed=sum(not turn.passed and not turn.skipped for turn in turns),
        turns_skipped=sum(turn.skipped for turn in turns),
        turns_unchecked=sum(turn.unchecked for turn in turns),
    )


def _by_name(scored: Iterable[TurnResult | CaseResult]) -> dict[str, list[MetricScore]]:
    found = defaultdict(list)
    for item in scored:
        for result in item.metric_results:
            found[result.metric_name].append(result)
    return found


def _mean(results: list[MetricScore]) -> MetricScore:
    """One metric over a case's turns: the mean score, with the verdict of the first failure."""
    shown = next((result for result in results if not result.passed), results[0])
    return shown.model_copy(
        update={
            "score": fmean(result.score for result in results),
            "error": next((result.error for result in results if result.error), None),
            "evaluation_time_ms": sum(result.evaluation_time_ms for result in results),
        }
    )
