"""Two jobs side by side: did it get worse, and where? The fields are the keys of `runner compare --json`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from runner.common.errors import InputError
from runner.common.limits import TOLERANCE
from runner.common.text import count, listed
from runner.records.job import Job
from runner.records.trial import TrialResult
from runner.report import statistics
from runner.report.merge import Merged, merge
from runner.report.model import AgentSummary, metric_zeros, score_sample, summarise_agent
from runner.report.setups import SetupDifference, edited_tasks, setup_differences
from runner.report.statistics import Difference, Verdict, paired_difference

FORMAT = 1


@dataclass(frozen=True)
class TaskChange:
    """A task that has a score on both sides."""

    task: str
    base: float
    new: float
    # New minus base.
    difference: float
    # The task's files are not the same in the two jobs.
    edited: bool
    # The folders of the two trials that show the change best.
    base_trial: str
    new_trial: str


@dataclass(frozen=True)
class UnscoredTask:
    """A task of both jobs that is left out of the gap, since a side has no score for it."""

    task: str
    base: float | None
    new: float | None
    # The folder of a trial that has no score, unless none finished.
    trial: str | None


@dataclass(frozen=True)
class AgentComparison:
    """One agent of the base job against one of the new job."""

    # Of all the agent's trials, on tasks that the other side lacks too.
    base: AgentSummary
    new: AgentSummary
    # New minus base. None if no task has a score on both sides.
    gap: Difference | None
    gap_with_errors_as_zero: Difference | None
    verdict: Verdict
    # Roughly how many more of `gap.unit` would settle an unclear gap of this size. None for no gap.
    more_needed: int | None
    setup: list[SetupDifference]
    # The largest change first.
    tasks: list[TaskChange]
    unscored: list[UnscoredTask]
    only_base: list[str]
    only_new: list[str]


@dataclass(frozen=True)
class Comparison:
    # The jobs' folders.
    base: str
    new: str
    # `worse` if any pair is, and `better` only if all are.
    verdict: Verdict
    pairs: list[AgentComparison]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        """All pairs' tasks are in one list, so that it is in the same place however many agents there are."""
        document = asdict(self)
        tasks = [
            {**task, "base_agent": pair["base"]["agent"], "new_agent": pair["new"]["agent"]}
            for pair in document["pairs"]
            for task in pair.pop("tasks")
        ]
        tasks.sort(key=lambda task: _by_change(task["difference"], task["task"]))
        return {"format": FORMAT, **document, "tasks": tasks}


class _Side:
    """One agent's part of one job."""

    def __init__(self, job: Job, merged: Merged, agent: str) -> None:
        own = merged.only(lambda _, whose: whose == agent)
        self.job = job
        self.summary = summarise_agent(agent, own.trials, len(own.missing), metric_zeros(own.trials))
        self.scores = score_sample(own.trials)
        self.scores_with_errors_as_zero = score_sample(own.trials, errors_as_zero=True)
        # Every planned task, with the trials that it has.
        self.trials: dict[str, list[TrialResult]] = {slot.task: [] for slot in own.missing}
        for trial in own.trials:
            self.trials.setdefault(trial.task, []).append(trial)


def compare(
    base: Job, new: Job, *, base_agent: str | None = None, new_agent: str | None = None
) -> Comparison:
    """Tasks are paired by name. Raises InputError if it is not clear which agents to pair."""
    before, after = merge([base]), merge([new])
    names = _paired_agents(before, after, base_agent, new_agent)
    warnings = [*before.warnings, *after.warnings]
    if not (base_agent or new_agent):
        paired = {name for pair in names for name in pair}
        if alone := [agent for agent in (*before.agents, *after.agents) if agent not in paired]:
            warnings.append(f"Left out, as agents of one job only: {listed(alone)}.")
    pairs = []
    for one, other in names:
        sides = _Side(base, before, one), _Side(new, after, other)
        pairs.append(_compare_agents(*sides))
        warnings += [f"{other}: {line}" if names[1:] else line for line in _warnings(pairs[-1], *sides)]
    verdicts = {pair.verdict for pair in pairs}
    verdict: Verdict = "worse" if "worse" in verdicts else "unclear" if "unclear" in verdicts else "better"
    return Comparison(str(base.dir), str(new.dir), verdict, pairs, list(dict.fromkeys(warnings)))


def _paired_agents(base: Merged, new: Merged, one: str | None, other: str | None) -> list[tuple[str, str]]:
    for side, agent in ((base, one), (new, other)):
        if not side.agents:
            raise InputError(f"{side.jobs[0]} has no trials, so there is nothing to compare.")
        if agent is not None and agent not in side.agents:
            raise InputError(f"{side.jobs[0]} has no agent {agent}. Choose from: {', '.join(side.agents)}.")
    olds, news = [one] if one else base.agents, [other] if other else new.agents
    if len(olds) == len(news) == 1:
        return [(olds[0], news[0])]
    if same := [(agent, agent) for agent in olds if agent in news]:
        return same
    raise InputError(
        f"No agent has the same name in both jobs. Choose --base-agent from {', '.join(base.agents)}, "
        f"and --new-agent from {', '.join(new.agents)}."
    )


def _compare_agents(base: _Side, new: _Side) -> AgentComparison:
    edited = edited_tasks(base.job, new.job)
    common = sorted(base.trials.keys() & new.trials.keys())
    tasks, unscored = [], []
    for task in common:
        was, now = base.scores.by_task.get(task), new.scores.by_task.get(task)
        if was is None or now is None:
            lacking = (new if now is None else base).trials[task]
            unscored.append(UnscoredTask(task, was, now, str(lacking[0].dir) if lacking else None))
        else:
            folders = _furthest_apart(base.trials[task], new.trials[task], fell=now < was)
            tasks.append(TaskChange(task, was, now, round(now - was, 12), task in edited, *folders))
    gap = paired_difference(new.scores, base.scores)
    zeroed = paired_difference(new.scores_with_errors_as_zero, base.scores_with_errors_as_zero)
    agents = base.summary.agent, new.summary.agent
    return AgentComparison(
        base=base.summary,
        new=new.summary,
        gap=gap,
        gap_with_errors_as_zero=zeroed,
        verdict=statistics.verdict(gap),
        more_needed=statistics.more_needed(new.scores, base.scores),
        setup=setup_differences(base.job, new.job, agents, set(common)),
        tasks=sorted(tasks, key=lambda one: _by_change(one.difference, one.task)),
        unscored=unscored,
        only_base=sorted(base.trials.keys() - new.trials.keys()),
        only_new=sorted(new.trials.keys() - base.trials.keys()),
    )


def _by_change(difference: float, task: str) -> tuple[float, bool, str]:
    """Largest first, and a fall before an equal rise."""
    return -round(abs(difference), 9), difference > TOLERANCE, task


def _furthest_apart(base: list[TrialResult], new: list[TrialResult], *, fell: bool) -> tuple[str, str]:
    """The two trials that lie furthest apart in the way that the task moved, on one seed if they can be."""

    def moved(trial: TrialResult) -> float:
        return (trial.score or 0.0) * (-1 if fell else 1)

    base, new = ([trial for trial in side if trial.score is not None] for side in (base, new))
    seeds: dict[int | None, tuple[list[TrialResult], list[TrialResult]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate((base, new)):
        for trial in side:
            seeds[trial.seed][index].append(trial)
    groups = [group for group in seeds.values() if all(group)] or [(base, new)]
    candidates = [(min(olds, key=moved), max(news, key=moved)) for olds, news in groups]
    old, now = max(candidates, key=lambda pair: moved(pair[1]) - moved(pair[0]))
    return str(old.dir), str(now.dir)


def _warnings(pair: AgentComparison, base: _Side, new: _Side) -> Iterator[str]:
    if pair.gap is None:
        yield "No task has a score in both jobs, so nothing was compared."
    zeroed = pair.gap_with_errors_as_zero
    if (verdict := statistics.verdict(zeroed)) not in (pair.verdict, "unclear"):
        yield f"Errors are left out of the gap. With each counted as 0, the verdict is {verdict}."
    if zeroed and pair.new.errors > pair.base.errors:
        yield (
            f"The new job has {count(pair.new.errors, 'error')} and the base {pair.base.errors:,}, which the "
            f"verdict does not count. With each counted as 0, the gap is {zeroed.mean:+z.3f}."
        )
    for name, side in (("base", pair.base), ("new", pair.new)):
        if side.unfinished:
            yield f"The {name} job has {count(side.unfinished, 'unfinished trial')}."
    if edited := {one.task for one in pair.tasks if one.edited}:
        others = (trial for task, own in base.trials.items() if task not in edited for trial in own)
        rest = paired_difference(new.scores, score_sample(others))
        without = f" On the others the gap is {rest.mean:+z.3f}: {statistics.verdict(rest)}." if rest else ""
        yield (
            f"The gap includes {count(len(edited), 'task')} that changed between the jobs "
            f"({listed(sorted(edited))}), so it may not be the agent's.{without}"
        )
