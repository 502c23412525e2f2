"""A report's figures. The fields of these classes are the keys of `runner report --json`."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, TypeVar

from runner.common.errors import InputError
from runner.common.limits import TOLERANCE
from runner.common.text import count
from runner.records.frames import flag_kinds, unusual_stop
from runner.records.plan import Slot
from runner.records.trial import TrialResult
from runner.report import statistics
from runner.report.flags import ChangedScore, changed_score
from runner.report.judges import JudgeSummary, LostCriterion, judge_summaries, lost_criteria
from runner.report.merge import Commit, Merged
from runner.report.statistics import Difference, Estimate, Sample

FORMAT = 1
USUAL_K = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256)

# What is measured, such as ("metric", "bands"), and then its sample.
Measures = dict[tuple[str, str], Sample]
# For a task and its digest, a 0 for each metric that any of its trials has.
Zeros = dict[tuple[str, str], dict[str, float]]
# What trials are grouped by, such as their agent.
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Counts:
    """planned = graded + errors + unfinished."""

    planned: int
    graded: int
    errors: int
    unfinished: int


@dataclass(frozen=True)
class AgentSummary(Counts):
    agent: str
    score: Estimate | None
    score_with_errors_as_zero: Estimate | None
    metrics: dict[str, Estimate]
    gate_failure_rates: dict[str, Estimate]
    pass_at_k: dict[str, Estimate]
    versus_baseline: Difference | None
    error_kinds: dict[str, int]
    # Graded trials in which the agent was stopped or failed, by the reason.
    stops: dict[str, int]
    tampered: int
    # Trials with any flag, with each kind of flag, and with another score than their tests first gave.
    flagged: int
    flags: dict[str, int]
    scores_changed: int
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    # As far as it is known. If any trial is unpriced, the cost per trial is None.
    cost_usd: float | None
    unpriced_trials: int
    cost_per_trial_usd: float | None


@dataclass(frozen=True)
class TaskSummary(Counts):
    task: str
    agent: str
    score: float | None
    flagged: int


@dataclass(frozen=True)
class Report(Counts):
    jobs: list[str]
    baseline: str | None
    agents: list[AgentSummary]
    tasks: list[TaskSummary]
    changed_scores: list[ChangedScore]
    judges: list[JudgeSummary]
    lost_criteria: list[LostCriterion]
    commits: list[Commit]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def build_report(merged: Merged, baseline: str | None = None) -> Report:
    if baseline is not None and baseline not in merged.agents:
        raise InputError(f"--baseline {baseline} is no agent here. Choose from: {', '.join(merged.agents)}.")
    trials: dict[str, list[TrialResult]] = {agent: [] for agent in merged.agents}
    for trial in merged.trials:
        trials[trial.agent].append(trial)
    measures = measure(trials)
    missing = Counter(slot.agent for slot in merged.missing)
    against = measures[baseline].get(("score", "")) if baseline is not None else None
    return Report(
        **count_trials(merged.trials, len(merged.missing) + merged.unassigned),
        jobs=[str(job) for job in merged.jobs],
        baseline=baseline,
        agents=[
            summarise_agent(
                agent, trials[agent], missing[agent], measures[agent], None if agent == baseline else against
            )
            for agent in merged.agents
        ],
        tasks=_tasks(merged.trials, merged.missing, measures),
        changed_scores=list(filter(None, map(changed_score, merged.trials))),
        judges=judge_summaries(merged.trials),
        lost_criteria=lost_criteria(merged.trials),
        commits=merged.commits,
        warnings=[*merged.warnings, *_cautions(merged, measures)],
    )


def count_trials(trials: list[TrialResult], missing: int) -> dict[str, int]:
    statuses = [trial.status for trial in trials]
    return {
        "planned": len(trials) + missing,
        "graded": statuses.count("graded"),
        "errors": statuses.count("error"),
        "unfinished": statuses.count("cancelled") + missing,
    }


def measure(trials: dict[Key, list[TrialResult]]) -> dict[Key, Measures]:
    series: dict[tuple[Key, str, str], int] = {}
    keys = _metric_keys(trial for own in trials.values() for trial in own)
    samples = statistics.samples(
        (series.setdefault((group, kind, name), len(series)), trial.task, str(trial.seed), value)
        for group, own in trials.items()
        for trial, kind, name, value in chain(_values(own, keys), _pass_rates(own))
    )
    measures: dict[Key, Measures] = {group: {} for group in trials}
    for (group, kind, name), number in series.items():
        measures[group][kind, name] = samples[number]
    return measures


def _metric_keys(trials: Iterable[TrialResult]) -> Zeros:
    """A 0 for each metric that a task's trials have, to stand in where one lacks it.

    A verifier may write a key only on success. Averaged where it is present, it would look perfect.
    """
    keys: Zeros = defaultdict(dict)
    for trial in trials:
        keys[trial.task, trial.digest].update(dict.fromkeys(trial.metrics, 0.0))
    for zeros in keys.values():
        # Without this one a trial has no score, which is not a zero.
        zeros.pop("reward", None)
    return keys


def _values(trials: list[TrialResult], keys: Zeros) -> Iterator[tuple[TrialResult, str, str, float]]:
    for trial in trials:
        if trial.status == "error":
            yield trial, "errors as zero", "", 0.0
        if trial.status != "graded":
            continue
        if trial.score is not None:
            yield trial, "score", "", trial.score
            yield trial, "errors as zero", "", trial.score
        for name, value in (keys[trial.task, trial.digest] | trial.metrics).items():
            yield trial, "metric", name, value
        for metric in trial.scoring:
            if metric.gate_passed is not None:
                yield trial, "gate", metric.name, float(not metric.gate_passed)


def _pass_rates(trials: list[TrialResult]) -> Iterator[tuple[TrialResult, str, str, float]]:
    """pass@k for each task and seed. A pass is a full score."""
    problems: dict[tuple[str, int | None], list[TrialResult]] = defaultdict(list)
    for trial in trials:
        if trial.status == "graded" and trial.score is not None:
            problems[trial.task, trial.seed].append(trial)
    most = max(map(len, problems.values()), default=0)
    for attempts in problems.values():
        passes = sum(map(passed, attempts))
        for k in sorted({*USUAL_K, most}):
            if k <= len(attempts):
                yield attempts[0], "pass", str(k), statistics.pass_at_k(len(attempts), passes, k)


def passed(trial: TrialResult) -> bool:
    return trial.score is not None and trial.score >= 1 - TOLERANCE


def summarise_agent(
    agent: str, trials: list[TrialResult], missing: int, measures: Measures, baseline: Sample | None = None
) -> AgentSummary:
    def estimates(wanted: str) -> dict[str, Estimate]:
        return {
            name: statistics.estimate(sample) for (kind, name), sample in measures.items() if kind == wanted
        }

    scores = measures.get(("score", ""))
    stops = (unusual_stop(trial) for trial in trials if trial.status == "graded")
    return AgentSummary(
        **count_trials(trials, missing),
        agent=agent,
        score=estimates("score").get(""),
        score_with_errors_as_zero=estimates("errors as zero").get(""),
        metrics=estimates("metric"),
        gate_failure_rates=estimates("gate"),
        pass_at_k=dict(sorted(estimates("pass").items(), key=lambda item: int(item[0]))),
        versus_baseline=statistics.paired_difference(scores, baseline) if scores and baseline else None,
        error_kinds=dict(
            Counter(t.error.kind for t in trials if t.error and t.status == "error").most_common()
        ),
        stops=dict(Counter(filter(None, stops)).most_common()),
        tampered=sum(trial.tampered for trial in trials),
        flagged=sum(bool(trial.flags) for trial in trials),
        flags=dict(Counter(kind for trial in trials for kind in flag_kinds(trial)).most_common()),
        scores_changed=sum(changed_score(trial) is not None for trial in trials),
        **_spend(trials),
    )


def _spend(trials: list[TrialResult]) -> dict[str, Any]:
    used = [step.usage for trial in trials for step in trial.steps if step.usage]
    by_trial = [[step.usage.cost_usd for step in trial.steps if step.usage] for trial in trials]
    costs = [cost for own in by_trial for cost in own if cost is not None]
    unpriced = sum(None in own for own in by_trial)
    return {
        "input_tokens": sum(usage.input_tokens for usage in used) if used else None,
        "cached_tokens": sum(usage.cached_tokens for usage in used) if used else None,
        "output_tokens": sum(usage.output_tokens for usage in used) if used else None,
        "cost_usd": sum(costs) if costs else None,
        "unpriced_trials": unpriced,
        "cost_per_trial_usd": sum(costs) / sum(map(bool, by_trial)) if costs and not unpriced else None,
    }


def _tasks(
    trials: list[TrialResult], missing: list[Slot], measures: dict[str, Measures]
) -> list[TaskSummary]:
    cells: dict[tuple[str, str], list[TrialResult]] = defaultdict(list)
    for trial in trials:
        cells[trial.task, trial.agent].append(trial)
    waiting = Counter((slot.task, slot.agent) for slot in missing)
    means = {agent: own["score", ""].by_task for agent, own in measures.items() if ("score", "") in own}
    order = {agent: position for position, agent in enumerate(measures)}
    return [
        TaskSummary(
            **count_trials(cells[task, agent], waiting[task, agent]),
            task=task,
            agent=agent,
            score=means.get(agent, {}).get(task),
            flagged=sum(bool(trial.flags) for trial in cells[task, agent]),
        )
        for task, agent in sorted({*cells, *waiting}, key=lambda cell: (cell[0], order[cell[1]]))
    ]


def _cautions(merged: Merged, measures: dict[str, Measures]) -> Iterator[str]:
    scored = {frozenset(own["score", ""].by_task) for own in measures.values() if ("score", "") in own}
    if len(scored) > 1:
        yield "The agents have scores on different tasks, so the means are not comparable."
    if unscored := sum(trial.status == "graded" and trial.score is None for trial in merged.trials):
        yield f"No score in {count(unscored, 'graded trial')}: no reward key is the score. See --reward-key."
    if merged.unassigned:
        yield f"No result for {count(merged.unassigned, 'trial')} of Harbor's. Only the total counts them."
