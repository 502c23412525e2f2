"""Scoring one reply: the `equality` and `numeric` metrics, and code graders."""

import copy
import json
import numbers
import string
import time
from decimal import Decimal
from typing import Any

from runner.agents.tools.user_code import awaited, describe_exception
from runner.common.deadline import Deadline, OutOfTime
from runner.common.numbers import EXACT, WrittenNumber, whole_number
from runner.conversations.answers import NoAnswer, find_answer, only_number
from runner.conversations.cases import MetricConfig
from runner.conversations.grader import GraderContext, GraderResult
from runner.records.test_report import MetricScore

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class GraderError(Exception):
    """The grader gave no usable verdict."""


def evaluate(metric: MetricConfig, context: GraderContext, deadline: Deadline) -> tuple[MetricScore, Any]:
    """Score a reply with one metric. Returns the score and the grader's details."""
    started, error = time.monotonic(), None
    try:
        if metric.type == "code":
            result = deadline.run(lambda: _call_grader(metric, copy.deepcopy(context)))
        else:
            compare = equality if metric.metric == "equality" else numeric
            result = compare(metric, context.agent_response, context.ground_truth or "")
    except GraderError as failure:
        result, error = GraderResult(0.0, False), str(failure)
    except OutOfTime:
        result, error = GraderResult(0.0, False), "timeout: the grader did not return within llm_timeout"
    threshold = 0.5 if metric.threshold is None else metric.threshold
    return MetricScore(
        metric_name=metric.name,
        kind=metric.type,
        score=result.score,
        threshold=metric.threshold,
        passed=result.score >= threshold if result.passed is None else result.passed,
        error=error,
        reasoning=result.reason,
        evaluation_time_ms=round((time.monotonic() - started) * 1000),
    ), result.details


def equality(metric: MetricConfig, response: str, truth: str) -> GraderResult:
    def tidy(text: str) -> str:
        text = text.casefold() if metric.case_insensitive else text
        text = text.translate(_NO_PUNCTUATION) if metric.strip_punctuation else text
        return " ".join(text.split()) if metric.strip_whitespace else text

    if tidy(response) == tidy(truth):
        return GraderResult(1.0)
    return GraderResult(0.0, reason=f"expected {truth!r}, got {response!r}")


def numeric(metric: MetricConfig, response: str, truth: str) -> GraderResult:
    try:
        expected = _expected(metric, truth)
    except NoAnswer as error:
        return GraderResult(0.0, False, str(error))
    try:
        found = find_answer(response, strict=metric.extract == "strict", scaled=not metric.ignore_scale_words)
        actual = _value(metric, found)
    except NoAnswer as error:
        return GraderResult(0.0, reason=str(error))
    allowed, setting = _tolerance(metric, expected)
    if EXACT.subtract(actual, expected).copy_abs() <= allowed:
        return GraderResult(1.0)
    return GraderResult(0.0, reason=f"expected {truth.strip()}, got {found.text} (outside {setting})")


def why_suspect(metric: MetricConfig, truth: str) -> str | None:
    """Why this metric cannot tell right from wrong on this ground truth, if it cannot."""
    if metric.type == "code":
        return None
    if metric.threshold == 0:
        return f"the threshold of '{metric.name}' is 0, so any reply passes"
    if metric.metric == "equality":
        return _why_punctuation_is_suspect(truth) if metric.strip_punctuation else None
    try:
        expected = _expected(metric, truth)
    except NoAnswer:
        return f"ground_truth is not a number that '{metric.name}' accepts, so no reply passes"
    allowed, setting = _tolerance(metric, expected)
    if expected and allowed >= expected.copy_abs():
        return f"{setting} is at least the size of ground_truth, so the reply 0 passes"
    return None


def _why_punctuation_is_suspect(truth: str) -> str | None:
    if not truth.translate(_NO_PUNCTUATION).strip():
        return "strip_punctuation leaves nothing of ground_truth, so an empty reply passes"
    if whole_number(truth):
        return (
            "strip_punctuation drops signs and decimal points, so -1.5 equals 15. Use 'numeric' for numbers"
        )
    return None


def _expected(metric: MetricConfig, truth: str) -> Decimal:
    number = only_number(truth, scaled=not metric.ignore_scale_words)
    if number is None:
        raise NoAnswer(f"ground_truth {truth!r} is not a number")
    return _value(metric, number, "ground_truth ")


def _value(metric: MetricConfig, number: WrittenNumber, whose: str = "") -> Decimal:
    if number.value is None:
        raise NoAnswer(f"{whose}{number.text} is not a number that can be read whole")
    if number.percent and not metric.accept_percent:
        raise NoAnswer(f"{whose}{number.text} is a percentage, and accept_percent is off")
    if number.grouped and not metric.accept_thousands_separators:
        raise NoAnswer(f"{whose}{number.text} has separators, and accept_thousands_separators is off")
    return number.value


def _tolerance(metric: MetricConfig, expected: Decimal) -> tuple[Decimal, str]:
    absolute = Decimal(repr(metric.absolute_tolerance))
    relative = EXACT.multiply(Decimal(repr(metric.relative_tolerance)), expected.copy_abs())
    if relative > absolute:
        return relative, f"relative_tolerance={metric.relative_tolerance:g}"
    return absolute, f"absolute_tolerance={metric.absolute_tolerance:g}"


def _call_grader(metric: MetricConfig, context: GraderContext) -> GraderResult:
    assert metric.function is not None
    try:
        return _checked(awaited(metric.function(context)))
    except GraderError:
        raise
    except BaseException as error:
        raise GraderError(describe_exception(error)) from None


def _checked(returned: Any) -> GraderResult:
    if _is_boolean(returned):
        return GraderResult(float(returned), bool(returned))
    result: Any = GraderResult(float(returned)) if isinstance(returned, numbers.Real | Decimal) else returned
    # By name, since a grader may use the class of an installed HoloDeck.
    if not isinstance(result, GraderResult) and type(result).__name__ != "GraderResult":
        raise GraderError(
            f"the grader returned {type(result).__name__}, not a GraderResult, a boolean or a number"
        )
    if not isinstance(result.score, numbers.Real | Decimal) or not 0 <= float(result.score) <= 1:
        raise GraderError(f"the grader's score must be a number from 0 to 1, not {result.score!r}")
    if result.passed is not None and not _is_boolean(result.passed):
        raise GraderError(f"the grader's 'passed' must be True, False or None, not {result.passed!r}")
    try:
        details = json.loads(json.dumps(result.details, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise GraderError(f"JSON cannot hold the grader's details: {error}") from None
    passed = None if result.passed is None else bool(result.passed)
    return GraderResult(
        float(result.score), passed, None if result.reason is None else str(result.reason), details
    )


def _is_boolean(value: object) -> bool:
    """Whether it is a boolean, Python's or NumPy's."""
    return type(value).__name__ in ("bool", "bool_")
