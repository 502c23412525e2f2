"""The closing table of a job. It is added up as trials finish, so that none need be kept."""

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from runner.cli.output import cell, console, short_path, table
from runner.cli.trial_text import flag_remarks, number, outcome, remarks, title
from runner.common.text import count
from runner.grading.scoring import reaches
from runner.records.frames import flag_kinds
from runner.records.job import Job, slot_of
from runner.records.plan import Plan, Slot
from runner.records.trial import MetricResult, TrialResult, Usage, total_usage
from runner.report.flags import changed_score
from runner.report.gate import gate_means, shortfalls

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

MOST_DETAILED = 4
# With more rows than this, the table of tasks gives way to the few lowest.
MOST_ROWS = 20
FEW = 5
MOST_LINES = 12
# A job of more trials than this has its remarks cut to a few lines of a few trials.
MOST_IN_FULL = 10


@dataclass
class Group:
    """The trials of one agent on one task."""

    statuses: Counter[str] = field(default_factory=Counter)
    scored: int = 0
    score_sum: float = 0
    metric_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    gates_passed: Counter[str] = field(default_factory=Counter)
    scoring: list[MetricResult] = field(default_factory=list)

    @property
    def score(self) -> float | None:
        return self.score_sum / self.scored if self.scored else None


class Summary:
    def __init__(self, min_score: float | None) -> None:
        self._min_score = min_score
        self._groups: dict[tuple[str, str], Group] = defaultdict(Group)
        # The sum of the scores at each task, seed and agent, and their number. A slot's attempt is left out.
        self._sums: dict[Slot, float] = defaultdict(float)
        self._scored: Counter[Slot] = Counter()
        self._flags: Counter[str] = Counter()
        # The first few trials with each kind of trouble.
        self._remarkable: dict[tuple[int, str], list[TrialResult]] = defaultdict(list)
        self._changed: list[str] = []
        self._replaced: dict[str, str] = {}
        self._usage: Usage | None = None
        self._judge_usage: Usage | None = None
        self.counts: Counter[str] = Counter()

    def add(self, trial: TrialResult) -> None:
        group = self._groups[trial.task, trial.agent]
        group.statuses[trial.status] += 1
        group.scoring = group.scoring or trial.scoring
        group.gates_passed.update(metric.name for metric in trial.scoring if metric.gate_passed)
        for name, value in trial.metrics.items():
            group.metric_sums[name] += value
        if trial.score is not None:
            group.scored += 1
            group.score_sum += trial.score
            self._sums[place := slot_of(trial)._replace(attempt=0)] += trial.score
            self._scored[place] += 1
        self.counts[trial.status] += 1
        self.counts["tampering"] += trial.tampered and not trial.flags
        self.counts["flagged"] += bool(trial.flags)
        self.counts["changed"] += changed_score(trial) is not None
        self._flags.update(flag_kinds(trial))
        if trial.status == "graded" and self._min_score is not None:
            self.counts["under"] += not reaches(trial.score, self._min_score)
        self._replaced.update(trial.replaced_images)
        self._usage = total_usage((self._usage, trial.usage))
        self._judge_usage = total_usage((self._judge_usage, trial.judge_usage))
        if trial.status != "cancelled" and remarks(trial):
            self.counts["remarkable"] += 1
            if len(alike := self._remarkable[_trouble(trial)]) < MOST_IN_FULL:
                alike.append(trial)

    def under_min_mean(self, plan: Plan, least: float) -> list[str]:
        """A sentence for each agent that misses `--min-mean`."""
        return shortfalls(self._means(Counter(slot._replace(attempt=0) for slot in plan.slots())), least)

    def _means(self, attempts: Counter[Slot]) -> dict[str, float]:
        """Each agent's mean, given how many attempts each sum is to be divided by."""
        return gate_means((place, self._sums.get(place, 0) / number) for place, number in attempts.items())

    def add_regraded(self, trial: TrialResult) -> None:
        if trial.status != "cancelled" and trial.score != trial.previous_score:
            self._changed.append(f"{title(trial)}: {number(trial.previous_score)} -> {number(trial.score)}")

    def show(self, job: Job) -> None:
        out = console()
        if len(self._groups) <= MOST_DETAILED:
            for (task, agent), group in sorted(self._groups.items()):
                out.print(cell(f"\n{task} · {agent}", "bold"), soft_wrap=True)
                out.print(_metric_table(group))
        elif len(self._groups) <= MOST_ROWS:
            out.print(_task_table(sorted(self._groups.items())))
        elif lowest := self._lowest():
            out.print(cell("\nThe lowest scores", "bold"))
            out.print(_task_table(lowest))
        self._show_remarks(out, in_full=job.planned <= MOST_IN_FULL)
        out.print()
        one_task = len({task for task, _ in self._groups}) == 1
        if len(self._groups) > (MOST_ROWS if one_task else MOST_DETAILED):
            out.print(self._agent_table())
            out.print()
        for line in self._closing_lines(job):
            out.print(cell(line), soft_wrap=True)

    def _lowest(self) -> list[tuple[tuple[str, str], Group]]:
        lost = [one for one in self._groups.items() if one[1].scored and not reaches(one[1].score, 1)]
        return sorted(lost, key=lambda one: (one[1].score, one[0]))[:FEW]

    def _agent_table(self) -> "Table":
        statuses: dict[str, Counter[str]] = defaultdict(Counter)
        for (_, agent), group in self._groups.items():
            statuses[agent].update(group.statuses, tasks=1)
        rows = table("Agent", "Tasks", "Graded", "Errors", "Mean score", text_columns=1)
        means = self._means(self._scored)
        for agent, found in sorted(statuses.items()):
            counts = (cell(f"{found[key]:,}") for key in ("tasks", "graded", "error"))
            rows.add_row(
                cell(agent), *counts, cell(number(means.get(agent)), f"bold {_colour(means.get(agent))}")
            )
        return rows

    def _show_remarks(self, out: "Console", *, in_full: bool) -> None:
        ranked = sorted(
            ((trouble[0] > 1, position, trouble), trial)
            for trouble, alike in self._remarkable.items()
            for position, trial in enumerate(alike)
        )
        shown = [trial for _, trial in ranked[: MOST_IN_FULL if in_full else FEW]]
        for trial in shown:
            colour = "red" if trial.error else "yellow"
            out.print(cell(f"\n{title(trial)}: {outcome(trial)}", colour), soft_wrap=True)
            lines = remarks(trial)
            if not in_full:
                lines = "\n".join(lines).splitlines()
            most = MOST_LINES if in_full else max(3, len(flag_remarks(trial)))
            for line in [*lines[:most], f"{'more ' if lines[most:] else ''}in {trial.dir}"]:
                out.print(cell("  " + line.replace("\n", "\n    ")), soft_wrap=True)
        if more := self.counts["remarkable"] - len(shown):
            out.print(f"\n`runner view` shows the reasons for {count(more, 'more trial')}.")

    def _closing_lines(self, job: Job) -> list[str]:
        graded, errors = self.counts["graded"], self.counts["error"]
        parts = [f"{graded:,} of {count(job.planned, 'trial')} graded"]
        parts += [count(errors, "error")] if errors else []
        parts += [f"{left:,} cancelled"] if (left := job.planned - graded - errors) else []
        parts += (
            [f"{self.counts['under']:,} under --min-score {self._min_score:g}"]
            if self.counts["under"]
            else []
        )
        parts += [f"{self.counts['tampering']:,} with tampering"] if self.counts["tampering"] else []
        parts += [f"{self.counts['flagged']:,} flagged"] if self._flags else []
        lines = [f"{', '.join(parts)}."]
        if self._flags:
            kinds = ", ".join(f"{n:,} {kind}" for kind, n in self._flags.most_common())
            lines.append(f"Flags: {kinds}. {count(self.counts['changed'], 'score')} changed as a result.")
        if job.plan and job.plan.regrade_of:
            lines += [
                f"{count(len(self._changed), 'score')} changed.",
                *(f"  {one}" for one in sorted(self._changed)[:MOST_IN_FULL]),
            ]
            if self._changed[MOST_IN_FULL:]:
                jobs = shlex.join([short_path(job.plan.regrade_of), short_path(job.dir)])
                lines.append(f"  For the rest: runner compare {jobs} --all")
        lines += [_spent(self._usage)] if self._usage else []
        lines += [f"The judge: {_spent(self._judge_usage)}"] if self._judge_usage else []
        lines += [f"The image {old} was replaced by {new}." for old, new in self._replaced.items()]
        if len(self._groups) > MOST_ROWS or (self.counts["remarkable"] > FEW and job.planned > MOST_IN_FULL):
            place = shlex.quote(short_path(job.dir))
            lines.append(
                f"For every task: runner report {place} --by task. For every trial: runner view {place}"
            )
        return [*lines, f"Job: {job.dir}"]


def _spent(usage: Usage) -> str:
    cost = "an unknown cost" if usage.cost_usd is None else f"${usage.cost_usd:,.4f}"
    return f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out, for {cost}."


def _trouble(trial: TrialResult) -> tuple[int, str]:
    """What is wrong with a trial, so that the gravest sorts first and one fault does not hide the others."""
    if trial.error:
        return 0, trial.error.kind
    return (1, trial.flags[0].kind) if trial.flags else (2, "")


def _task_table(groups: list[tuple[tuple[str, str], Group]]) -> "Table":
    rows = table("Task", "Agent", "Graded", "Errors", "Mean score", text_columns=2)
    for (task, agent), group in groups:
        counts = (cell(group.statuses[status]) for status in ("graded", "error"))
        rows.add_row(cell(task), cell(agent), *counts, cell(number(group.score), _colour(group.score)))
    return rows


def _metric_table(group: Group) -> "Table":
    graded = group.statuses["graded"]
    value = "Value" if graded <= 1 else f"Mean of {graded:,}"
    details = ("Step", "Gate", "Weight") if group.scoring else ()
    rows = table("Metric", *details, value, text_columns=3 if details else 1)
    declared = {metric.name: metric for metric in group.scoring}
    for name, total in group.metric_sums.items():
        metric = declared.get(name)
        about = (metric.step, _gate(metric, group), f"{metric.weight:g}") if metric else ()
        rows.add_row(cell(name), *map(cell, about), cell(number(total / graded), _colour(total / graded)))
    score = cell(number(group.score), f"bold {_colour(group.score)}")
    rows.add_row(cell("score", "bold"), *("" for _ in details), score)
    return rows


def _gate(metric: MetricResult, group: Group) -> str:
    if metric.cap is None:
        return ""
    passed, graded = group.gates_passed[metric.name], group.statuses["graded"]
    state = f"{passed} of {graded} passed" if graded > 1 else "passed" if passed else "failed"
    return f"{state} (cap {metric.cap:g})"


def _colour(value: float | None) -> str:
    return "dim" if value is None else "green" if reaches(value, 1) else "yellow" if value > 0 else "red"
