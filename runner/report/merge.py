"""Several jobs or shards as one set of trials, with nothing counted twice and nothing unlike pooled."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.common.text import count, listed
from runner.records.job import Job, slot_of
from runner.records.plan import NO_PART_OF_A_RESULT, Plan, Slot
from runner.records.trial import TrialResult

MOST_FILES_NAMED = 10


@dataclass(frozen=True, order=True)
class Commit:
    """A commit of a git repository that tasks came from."""

    url: str
    commit: str


@dataclass(frozen=True)
class Merged:
    jobs: list[Path]
    # Tasks and agents are named here as the report names them.
    trials: list[TrialResult]
    # Planned, with no result yet.
    missing: list[Slot]
    agents: list[str]
    # Harbor says how many trials are missing from a job, but not whose they are.
    unassigned: int
    warnings: list[str]
    # What the report calls each task, by its own name and digest.
    task_names: dict[tuple[str, str], str]
    commits: list[Commit]

    def only(self, wanted: Callable[[str, str], bool]) -> "Merged":
        """The part whose task and agent are wanted."""
        trials = [trial for trial in self.trials if wanted(trial.task, trial.agent)]
        missing = [slot for slot in self.missing if wanted(slot.task, slot.agent)]
        present = {trial.agent for trial in trials} | {slot.agent for slot in missing}
        agents = [agent for agent in self.agents if agent in present]
        return replace(self, trials=trials, missing=missing, agents=agents)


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
    trials = _with_usage_once(jobs, _without_repeats(trials, warnings), warnings)
    finished = set(map(slot_of, trials))
    return Merged(
        jobs=[job.dir for job in jobs],
        trials=trials,
        missing=[slot for slot in dict.fromkeys(planned) if slot not in finished],
        agents=list(dict.fromkeys(name for names in agents.values() for name in names.values())),
        unassigned=sum(job.planned - len(job.trials) for job in jobs if not job.plan),
        warnings=warnings + _mixed_bases(trials),
        task_names=tasks,
        commits=_commits(jobs),
    )


def abridged(warnings: list[str], jobs: Sequence[Job]) -> list[str]:
    """The warnings, with only the first few of those that each name a file of these jobs."""
    problems = list(dict.fromkeys(problem for job in jobs for problem in job.problems))
    if not (hidden := set(problems[MOST_FILES_NAMED:])):
        return warnings
    shown = [warning for warning in warnings if warning not in hidden]
    return [*shown, f"Left out {count(len(hidden), 'more file')}. --json names them all."]


def _commits(jobs: list[Job]) -> list[Commit]:
    origins = {task.origin for job in jobs if job.plan for task in job.plan.tasks}
    return sorted({Commit(origin.url, origin.commit) for origin in origins if origin})


def _renamed(trial: TrialResult, task: str, agent: str) -> TrialResult:
    same = (task, agent) == (trial.task, trial.agent)
    return trial if same else trial.model_copy(update={"task": task, "agent": agent})


def task_versions(job: Job) -> set[tuple[str, str]]:
    if job.plan:
        return {(task.name, task.digest) for task in job.plan.tasks}
    return {(trial.task, trial.digest) for trial in job.trials}


def _task_names(jobs: list[Job], mix: bool, warnings: list[str]) -> dict[tuple[str, str], str]:
    versions = sorted({version for job in jobs for version in task_versions(job)})
    edited = [name for name, digests in Counter(name for name, _ in versions).items() if digests > 1]
    if edited:
        outcome = (
            "The versions are treated as one task, as asked."
            if mix
            else "Each version counts as a task of its own. To compare across them, use --mix-versions."
        )
        tasks = count(len(edited), "task")
        warnings.append(f"{tasks} ran in more than one version ({listed(edited)}). {outcome}")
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
            "Settings, task versions or base images differ between jobs, so these are shown by job: "
            f"{', '.join(split)}. `runner compare` says what differs."
        )
    return names


def _conditions(job: Job) -> dict[str, dict[object, str]]:
    """For each agent, the facts on which two jobs must agree for their trials to be pooled."""
    facts = _saved_settings(job.plan) if job.plan else {}
    for trial in job.trials:
        known = facts.setdefault(trial.agent, {})
        known[trial.task] = trial.digest
        if trial.status == "graded":
            known[trial.task, "replaced images"] = _replacements(trial)
        if job.plan:
            # An identity covers the settings, so one slot with two identities means two sets of them.
            known[slot_of(trial)] = trial.identity
    return facts


def _saved_settings(plan: Plan) -> dict[str, dict[object, str]]:
    """Each agent's settings, and for each task the trials'. They tell apart jobs that share no trial."""
    trial = _by_key(plan.settings.get("trial"))
    of_tasks = {(task.name, key): value for task in plan.tasks for key, value in trial.items()}
    facts: dict[str, dict[object, str]] = {agent: dict(of_tasks.items()) for agent in plan.agents}
    saved = zip(plan.agents, plan.settings.get("agents") or [], plan.agent_fingerprints, strict=False)
    for agent, settings, fingerprint in saved:
        own = _by_key(settings) | {"fingerprint": fingerprint}
        facts[agent].update({(None, key): value for key, value in own.items()}.items())
    return facts


def _by_key(settings: object) -> dict[str, str]:
    """Key by key, so that a setting which only the later of two runners knows is no difference."""
    items = settings.items() if isinstance(settings, dict) else ()
    return {key: json.dumps(value, sort_keys=True) for key, value in items if key not in NO_PART_OF_A_RESULT}


def _without_repeats(trials: list[TrialResult], warnings: list[str]) -> list[TrialResult]:
    """Of two runs of a trial the first to settle counts: never the better one, whatever the jobs' order."""

    def rank(trial: TrialResult) -> tuple[bool, float, str]:
        return not trial.settled, trial.finished_at.timestamp() if trial.finished_at else 0, str(trial.dir)

    def key(trial: TrialResult) -> object:
        # Two copies of a bundle share a digest, and so their trials share identities.
        return trial.task, trial.agent, trial.identity or trial.dir

    kept: dict[object, TrialResult] = {}
    for trial in trials:
        if (rival := kept.get(key(trial))) is None or rank(trial) < rank(rival):
            kept[key(trial)] = trial
    if repeats := len(trials) - len(kept):
        left_out: Counter[Path] = Counter()
        counted: dict[Path, Path] = {}
        for trial in trials:
            if (first := kept[key(trial)]) is not trial and trial.dir and first.dir:
                left_out[trial.dir.parent] += 1
                counted[trial.dir.parent] = first.dir.parent
        jobs = listed([f"{number:,} of {job}" for job, number in left_out.most_common()])
        pair = "".join(shlex.join(map(str, (counted[job], job))) for job, _ in left_out.most_common(1))
        warnings.append(
            f"Left out {count(repeats, 'repeat')} of trials that are already counted: {jobs}. "
            "For more samples, run more attempts (-k) or other seeds. "
            f"To see what changed: runner compare {pair}"
        )
    return list(kept.values())


def _with_usage_once(jobs: list[Job], trials: list[TrialResult], warnings: list[str]) -> list[TrialResult]:
    """A regrade carries a copy of the agent's usage. Where the run is here twice, only the first keeps it."""
    if len(jobs) == 1 or not any(job.plan and job.plan.regrade_of for job in jobs):
        return trials
    counted = {trial.dir for trial in trials}
    paid: dict[tuple[Path, Slot], Path | None] = {}
    copies = set()
    for job in sorted(jobs, key=lambda job: (bool(job.plan and job.plan.regrade_of), job.dir)):
        source = _source(job, jobs)
        for trial in job.trials:
            costs = trial.dir in counted and trial.usage
            if costs and paid.setdefault((source, slot_of(trial)), trial.dir) != trial.dir:
                copies.add(trial.dir)
    if copies:
        warnings.append(f"The agent's tokens and cost in {count(len(copies), 'regraded trial')} count once.")

    def without_usage(trial: TrialResult) -> TrialResult:
        steps = [step.model_copy(update={"usage": None}) for step in trial.steps]
        return trial.model_copy(update={"steps": steps})

    return [without_usage(trial) if trial.dir in copies else trial for trial in trials]


def _source(job: Job, jobs: list[Job]) -> Path:
    """The job in which the agent ran. One that has been moved since is known by its name."""
    if not (job.plan and job.plan.regrade_of):
        return job.dir
    path, others = Path(job.plan.regrade_of), [other for other in jobs if other is not job]
    found = [one for one in others if one.dir == path]
    if not (found or path.exists()):
        found = [one for one in others if one.name == path.name]
    return _source(found[0], others) if found else path


def _replacements(trial: TrialResult) -> str:
    return ", ".join(f"{new} for {old}" for old, new in sorted(trial.replaced_images.items()))


def _mixed_bases(trials: list[TrialResult]) -> list[str]:
    """A warning if only some trials ran on a replaced image, such as the stand-in, or on unlike ones."""
    graded = [trial for trial in trials if trial.status == "graded"]
    bases: dict[str, set[str]] = defaultdict(set)
    for trial in graded:
        bases[trial.task].add(_replacements(trial))
    replaced = sum(bool(trial.replaced_images) for trial in graded)
    mixed = sorted(task for task, found in bases.items() if len(found) > 1)
    if not mixed and replaced in (0, len(graded)):
        return []
    which = listed(sorted({one for found in bases.values() for one in found} - {""}))
    both = f" These tasks ran on more than one base: {listed(mixed)}." if mixed else ""
    return [
        f"{replaced:,} of {count(len(graded), 'graded trial')} ran on a replaced base image ({which}), "
        f"where scores can differ from the real one's.{both}"
    ]


def _incomplete(jobs: list[Job]) -> list[str]:
    warnings = [f"{job.name} is still running." for job in jobs if job.running]
    shards = {(agent, *job.plan.shard) for job in jobs if job.plan for agent in job.plan.agents}
    present = Counter((agent, parts) for agent, _, parts in shards)
    for found, parts in sorted({(found, parts) for (_, parts), found in present.items() if found < parts}):
        warnings.append(f"This covers {found} of {parts} shards. Name them all for the whole job.")
    return warnings
