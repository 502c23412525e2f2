"""Several jobs or shards as one set of trials, with nothing counted twice and nothing unlike pooled."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.common.text import count
from runner.records.job import Job, slot_of
from runner.records.plan import NO_PART_OF_A_RESULT, Plan, Slot
from runner.records.trial import TrialResult


@dataclass(frozen=True)
class Merged:
    jobs: list[Path]
    # Tasks and agents are named here as the report names them.
    trials: list[TrialResult]
    # Planned, with no result yet.
    missing: list[Slot]
    agents: list[str]
    # Harbor says how many trials are missing from a job, but not whose they are.
    unassigned: int = 0
    warnings: list[str] = field(default_factory=list)

    def only(self, wanted: Callable[[str, str], bool]) -> "Merged":
        """The part whose task and agent are wanted."""
        trials = [trial for trial in self.trials if wanted(trial.task, trial.agent)]
        missing = [slot for slot in self.missing if wanted(slot.task, slot.agent)]
        present = {trial.agent for trial in trials} | {slot.agent for slot in missing}
        agents = [agent for agent in self.agents if agent in present]
        return Merged(self.jobs, trials, missing, agents, self.unassigned, self.warnings)


def merge(jobs: Sequence[Job], *, mix_versions: bool = False) -> Merged:
    """With `mix_versions`, a task's name alone says which task it is, whatever its digest."""
    jobs = list({job.dir: job for job in jobs}.values())
    warnings = [problem for job in jobs for problem in job.problems] + _incomplete(jobs)
    tasks = _task_names(jobs, mix_versions, warnings)
    agents = _agent_names(jobs, warnings)

    trials, planned = [], list[Slot]()
    for job in jobs:
        names = agents[job.dir]
        trials += [
            _renamed(trial, tasks[trial.task, trial.digest], names[trial.agent]) for trial in job.trials
        ]
        if job.plan:
            shown = {task.name: tasks[task.name, task.digest] for task in job.plan.tasks}
            planned += [
                Slot(shown[task], seed, attempt, names[agent])
                for task, seed, attempt, agent in job.plan.slots()
            ]
    trials = _once_each(trials, warnings)
    finished = set(map(slot_of, trials))
    return Merged(
        jobs=[job.dir for job in jobs],
        trials=trials,
        missing=[slot for slot in dict.fromkeys(planned) if slot not in finished],
        agents=list(dict.fromkeys(name for names in agents.values() for name in names.values())),
        unassigned=sum(job.planned - len(job.trials) for job in jobs if not job.plan),
        warnings=warnings,
    )


def _renamed(trial: TrialResult, task: str, agent: str) -> TrialResult:
    same = (task, agent) == (trial.task, trial.agent)
    return trial if same else trial.model_copy(update={"task": task, "agent": agent})


def _versions(job: Job) -> set[tuple[str, str]]:
    if job.plan:
        return {(task.name, task.digest) for task in job.plan.tasks}
    return {(trial.task, trial.digest) for trial in job.trials}


def _task_names(jobs: list[Job], mix: bool, warnings: list[str]) -> dict[tuple[str, str], str]:
    versions = sorted({version for job in jobs for version in _versions(job)})
    edited = [name for name, digests in Counter(name for name, _ in versions).items() if digests > 1]
    if edited:
        listed = ", ".join(edited[:5]) + (", ..." if len(edited) > 5 else "")
        outcome = (
            "The versions are treated as one task, as asked."
            if mix
            else "Each version counts as a task of its own. To compare across them, use --mix-versions."
        )
        warnings.append(f"{count(len(edited), 'task')} ran in more than one version ({listed}). {outcome}")
    split = set() if mix else set(edited)
    return {
        (name, digest): f"{name}@{digest.rpartition(':')[2][:8]}" if name in split else name
        for name, digest in versions
    }


def _agent_names(jobs: list[Job], warnings: list[str]) -> dict[Path, dict[str, str]]:
    """For each job, what to call its agents. One name under unlike conditions becomes several names."""
    groups: dict[str, list[tuple[list[Job], dict[object, str]]]] = defaultdict(list)
    for job in jobs:
        for agent, facts in _conditions(job).items():
            for members, known in groups[agent]:
                if all(known.get(key, value) == value for key, value in facts.items()):
                    members.append(job)
                    known.update(facts)
                    break
            else:
                groups[agent].append(([job], facts))

    unique = len({job.name for job in jobs}) == len(jobs)
    names: dict[Path, dict[str, str]] = {job.dir: {} for job in jobs}
    for agent, found in groups.items():
        for members, _ in found:
            suffix = f" ({members[0].name if unique else members[0].dir})" if len(found) > 1 else ""
            for job in members:
                names[job.dir][agent] = agent + suffix
    if split := [agent for agent, found in groups.items() if len(found) > 1]:
        warnings.append(
            f"Settings or task versions differ between jobs, so these are shown by job: {', '.join(split)}."
        )
    return names


def _conditions(job: Job) -> dict[str, dict[object, str]]:
    """For each agent, the facts on which two jobs must agree for their trials to be pooled."""
    facts = _saved_settings(job.plan) if job.plan else {}
    for trial in job.trials:
        known = facts.setdefault(trial.agent, {})
        known[trial.task] = trial.digest
        if job.plan:
            # An identity covers the settings, so one slot with two identities means two sets of them.
            known[slot_of(trial)] = trial.identity
    return facts


def _saved_settings(plan: Plan) -> dict[str, dict[object, str]]:
    """Each agent's settings, and for each task the trials'. They tell apart jobs that share no trial."""
    trial = _spelt(plan.settings.get("trial"))
    of_tasks = {(task.name, key): value for task in plan.tasks for key, value in trial.items()}
    facts: dict[str, dict[object, str]] = {agent: dict(of_tasks.items()) for agent in plan.agents}
    saved = zip(plan.agents, plan.settings.get("agents") or [], plan.agent_fingerprints, strict=False)
    for agent, settings, fingerprint in saved:
        own = _spelt(settings) | {"fingerprint": fingerprint}
        facts[agent].update({(None, key): value for key, value in own.items()}.items())
    return facts


def _spelt(settings: object) -> dict[str, str]:
    """Key by key, so that a setting which only the later of two runners knows is no difference."""
    items = settings.items() if isinstance(settings, dict) else ()
    return {key: json.dumps(value, sort_keys=True) for key, value in items if key not in NO_PART_OF_A_RESULT}


def _once_each(trials: list[TrialResult], warnings: list[str]) -> list[TrialResult]:
    """Of two runs of a trial the first to settle counts: never the better one, whatever the jobs' order."""

    def rank(trial: TrialResult) -> tuple[bool, float, str]:
        return not trial.settled, trial.finished_at.timestamp() if trial.finished_at else 0, str(trial.dir)

    kept: dict[object, TrialResult] = {}
    for trial in trials:
        # Two copies of a bundle share a digest, and so their trials share identities.
        key = (trial.task, trial.agent, trial.identity or trial.dir)
        kept[key] = min(kept[key], trial, key=rank) if key in kept else trial
    if repeats := len(trials) - len(kept):
        warnings.append(
            f"Left out {count(repeats, 'repeat')} of a trial that is already counted. "
            "For more samples, run more attempts (-k) or other seeds."
        )
    return list(kept.values())


def _incomplete(jobs: list[Job]) -> list[str]:
    warnings = [f"{job.name} is still running." for job in jobs if job.running]
    shards = {(agent, *job.plan.shard) for job in jobs if job.plan for agent in job.plan.agents}
    present = Counter((agent, parts) for agent, _, parts in shards)
    for found, parts in sorted({(found, parts) for (_, parts), found in present.items() if found < parts}):
        warnings.append(f"This covers {found} of {parts} shards. Name them all for the whole job.")
    return warnings
