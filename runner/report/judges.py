"""What judges cost, and why they withheld credit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from runner.common.limits import TOLERANCE
from runner.records.trial import CriterionVerdict, TrialResult, Usage, total_usage


@dataclass(frozen=True)
class JudgeSummary:
    model: str
    trials: int
    input_tokens: int
    output_tokens: int
    # None if the price is unknown.
    cost_usd: float | None


@dataclass(frozen=True)
class LostCriterion:
    """A criterion on which some of an agent's graded trials got less than 1."""

    criterion: str
    agent: str
    judged: int
    lost: int
    # Those of its lowest verdict.
    task: str
    reason: str


def judge_summaries(trials: Iterable[TrialResult]) -> list[JudgeSummary]:
    used: dict[str, list[Usage | None]] = defaultdict(list)
    for trial in trials:
        if model := trial.judge_model:
            used[model].append(trial.judge_usage)
    totals = {model: total_usage(parts) or Usage(cost_usd=0) for model, parts in used.items()}
    return [
        JudgeSummary(model, len(used[model]), total.input_tokens, total.output_tokens, total.cost_usd)
        for model, total in totals.items()
    ]


def lost_criteria(trials: Iterable[TrialResult]) -> list[LostCriterion]:
    """Those that were lost most often come first."""
    verdicts: dict[tuple[str, str], list[tuple[str, CriterionVerdict]]] = defaultdict(list)
    for trial in trials:
        for step in trial.steps if trial.status == "graded" else ():
            for verdict in step.judge.verdicts if step.judge else ():
                verdicts[verdict.criterion, trial.agent].append((trial.task, verdict))
    found = []
    for (criterion, agent), own in verdicts.items():
        if lost := sum(verdict.value < 1 - TOLERANCE for _, verdict in own):
            task, lowest = min(own, key=lambda one: (one[1].value, one[0]))
            found.append(LostCriterion(criterion, agent, len(own), lost, task, lowest.reason))
    return sorted(found, key=lambda row: (-row.lost, row.criterion, row.agent))
