"""Checks that load, but cannot mean what their author thinks. Most would let a wrong reply pass."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from runner.agents.tools.functions import FunctionTool
from runner.common.text import listed
from runner.conversations.cases import Case, MetricConfig, Turn, inherit, metrics_for
from runner.conversations.metrics import why_suspect


def suspect_checks(
    defaults: Sequence[MetricConfig], cases: Sequence[Case], tools: Sequence[FunctionTool]
) -> list[str]:
    """One line for each kind, with the first place where it occurs."""
    places: dict[str, list[str]] = defaultdict(list)
    readers = [tool.name for tool in tools if tool.needs_document]
    for number, case in enumerate(cases):
        title = case.name or f"test_cases[{number}]"
        for name in readers if case.document is None else ():
            places[f"the case has no document, so the tool '{name}' has nothing to read"].append(title)
        for index, turn in enumerate(case.all_turns, 1):
            for warning in (*_about_turn(defaults, case, turn), *_replaced_graders(defaults, case, turn)):
                places[warning].append(f"{title}, turn {index}")
    return [f"{listed(found, most=1)}: {warning}" for warning, found in places.items()]


def _about_turn(defaults: Sequence[MetricConfig], case: Case, turn: Turn) -> Iterator[str]:
    if turn.expected_tools == []:
        yield "an empty expected_tools checks nothing. To forbid calls, use a code grader"
    if turn.ground_truth is None:
        # An inherited metric is meant for other turns, but one written for this turn alone is not.
        for metric in inherit(turn.evaluations if case.turns else case.evaluations):
            if metric.type == "standard":
                yield f"there is no ground_truth, so '{metric.name}' does not run"
    elif metrics := metrics_for(defaults, case, turn):
        yield from filter(None, (why_suspect(metric, turn.ground_truth) for metric in metrics))
    else:
        yield "no metric checks ground_truth, so any reply passes"


def _replaced_graders(defaults: Sequence[MetricConfig], case: Case, turn: Turn) -> Iterator[str]:
    """Warn where one grader replaces another by chance.

    A grader is named after its function, so two modules that each have a `grade` collide.
    """
    for inherited, own in (
        (defaults, case.evaluations),
        (inherit(defaults, case.evaluations), turn.evaluations),
    ):
        for new in own or ():
            for old in inherited:
                by_chance = all(str(metric.grader).endswith(f":{new.name}") for metric in (old, new))
                if by_chance and old.name == new.name and old.grader != new.grader:
                    yield f"{new.grader} replaces {old.grader}. To run both, give one another 'name'"
