"""A report's figures. The fields of these classes are the keys of `runner report --json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from runner.common.errors import InputError
from runner.common.text import count
from runner.grading.scoring import reaches
from runner.records.frames import flag_kinds, unusual_stop
from runner.records.trial import TrialResult
from runner.report import statistics
from runner.report.flags import ChangedScore, changed_score
from runner.report.judges import JudgeSummary, LostCriterion, judge_summaries, lost_criteria
from runner.report.merge import Commit, Merged
from runner.report.statistics import Difference, Estimate, Observation, Sample

FORMAT = 1
USUAL_K = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256)

# For a task and its digest, a 0 for each metric that any of its trials has.
MetricZeros = dict[tuple[str, str], dict[str, float]]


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
    scores = {agent: score_sample(own) for agent, own in trials.items()}
    missing = Counter(slot.agent for slot in merged.missing)
    zeros = metric_zeros(merged.trials)

    def summary(agent: str) -> AgentSummary:
        gap = None
        if baseline is not None and agent != baseline:
            gap = statistics.paired_difference(scores[agent], scores[baseline])
        return summarise_agent(agent, trials[agent], missing[agent], zeros, gap)

    return Report(
        **count_trials(merged.trials, len(merged.missing) + merged.unassigned),
        jobs=[str(job) for job in merged.jobs],
        baseline=baseline,
        agents=list(map(summary, merged.agents)),
        tasks=_tasks(merged, scores),
        changed_scores=list(filter(None, map(changed_score, merged.trials))),
        judges=judge_summaries(merged.trials),
        lost_criteria=lost_criteria(merged.trials),
        commits=merged.commits,
        warnings=[*merged.warnings, *_warnings(merged, scores)],
    )


def count_trials(trials: list[TrialResult], missing: int) -> dict[str, int]:
    statuses = [trial.status for trial in trials]
    return {
        "planned": len(trials) + missing,
        "graded": statuses.count("graded"),
        "errors": statuses.count("error"),
        "unfinished": statuses.count("cancelled") + missing,
    }


def passed(trial: TrialResult) -> bool:
    return reaches(trial.score, 1)


def score_sample(trials: Iterable[TrialResult], *, errors_as_zero: bool = False) -> Sample:
    found: list[Observation] = []
    for trial in trials:
        if trial.status == "graded" and trial.score is not None:
            found.append((trial.task, trial.seed, trial.score))
        elif trial.status == "error" and errors_as_zero:
            found.append((trial.task, trial.seed, 0.0))
    return statistics.sample(found)


def metric_zeros(trials: Iterable[TrialResult]) -> MetricZeros:
    """A 0 for each metric that a task's trials have, to stand in where one lacks it.

    A verifier may write a key only on success. Averaged where it is present, it would look perfect.
    """
    found: MetricZeros = defaultdict(dict)
    for trial in trials:
        found[trial.task, trial.digest].update(dict.fromkeys(trial.metrics, 0.0))
    for zeros in found.values():
        # Without this one a trial has no score, which is not a zero.
        zeros.pop("reward", None)
    return found


def summarise_agent(
    agent: str, trials: list[TrialResult], missing: int, zeros: MetricZeros, gap: Difference | None = None
) -> AgentSummary:
    graded = [trial for trial in trials if trial.status == "graded"]
    return AgentSummary(
        **count_trials(trials, missing),
        agent=agent,
        score=statistics.estimate(score_sample(trials)),
        score_with_errors_as_zero=statistics.estimate(score_sample(trials, errors_as_zero=True)),
        metrics=_estimates((trial, zeros[trial.task, trial.digest] | trial.metrics) for trial in graded),
        gate_failure_rates=_estimates((trial, _gate_failures(trial)) for trial in graded),
        pass_at_k=_pass_at_k(graded),
        versus_baseline=gap,
        error_kinds=_tally(trial.error.kind for trial in trials if trial.error and trial.status == "error"),
        stops=_tally(filter(None, map(unusual_stop, graded))),
        tampered=sum(trial.tampered for trial in trials),
        flagged=sum(bool(trial.flags) for trial in trials),
        flags=_tally(kind for trial in trials for kind in flag_kinds(trial)),
        scores_changed=sum(changed_score(trial) is not None for trial in trials),
        **_spend(trials),
    )


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _estimates(rows: Iterable[tuple[TrialResult, dict[str, float]]]) -> dict[str, Estimate]:
    """The mean of each name's values, from trials that each come with values by name."""
    observed: dict[str, list[Observation]] = defaultdict(list)
    for trial, values in rows:
        for name, value in values.items():
            observed[name].append((trial.task, trial.seed, value))
    found = {name: statistics.estimate(statistics.sample(own)) for name, own in observed.items()}
    return {name: estimate for name, estimate in found.items() if estimate}


def _gate_failures(trial: TrialResult) -> dict[str, float]:
    return {one.name: float(not one.gate_passed) for one in trial.scoring if one.gate_passed is not None}


def _pass_at_k(graded: list[TrialResult]) -> dict[str, Estimate]:
    found = dict(sorted(_estimates(_pass_rates(graded)).items(), key=lambda item: int(item[0])))
    for k, estimate in found.items():
        # Several attempts at a lone problem give one value, which is the task's and no single trial's.
        if estimate.unit == "trial" and len(graded) > 1:
            found[k] = replace(estimate, unit="task")
    return found


def _pass_rates(graded: list[TrialResult]) -> Iterator[tuple[TrialResult, dict[str, float]]]:
    """For each task and seed, one of its trials and pass@k by k. A pass is a full score."""
    problems: dict[tuple[str, int | None], list[TrialResult]] = defaultdict(list)
    for trial in graded:
        if trial.score is not None:
            problems[trial.task, trial.seed].append(trial)
    all_k = {*USUAL_K, max(map(len, problems.values()), default=0)}
    for attempts in problems.values():
        n, passes = len(attempts), sum(map(passed, attempts))
        yield attempts[0], {str(k): statistics.pass_at_k(n, passes, k) for k in all_k if k <= n}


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


def _tasks(merged: Merged, scores: dict[str, Sample]) -> list[TaskSummary]:
    cells: dict[tuple[str, str], list[TrialResult]] = defaultdict(list)
    for trial in merged.trials:
        cells[trial.task, trial.agent].append(trial)
    waiting = Counter((slot.task, slot.agent) for slot in merged.missing)
    order = {agent: position for position, agent in enumerate(merged.agents)}
    return [
        TaskSummary(
            **count_trials(cells[task, agent], waiting[task, agent]),
            task=task,
            agent=agent,
            score=scores[agent].by_task.get(task),
            flagged=sum(bool(trial.flags) for trial in cells[task, agent]),
        )
        for task, agent in sorted({*cells, *waiting}, key=lambda cell: (cell[0], order[cell[1]]))
    ]


def _warnings(merged: Merged, scores: dict[str, Sample]) -> Iterator[str]:
    if len({frozenset(own.by_task) for own in scores.values() if own.by_task}) > 1:
        yield "The agents have scores on different tasks, so the means are not comparable."
    if unscored := sum(trial.status == "graded" and trial.score is None for trial in merged.trials):
        yield f"No score in {count(unscored, 'graded trial')}: no reward key is the score. See --reward-key."
    if merged.unassigned:
        yield f"No result for {count(merged.unassigned, 'trial')} of Harbor's. Only the total counts them."
