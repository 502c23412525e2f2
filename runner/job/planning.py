"""From settings to a job that is ready to run, with all that can be refused beforehand refused."""

import os
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from runner.agents.choose import make_agent
from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.bundle.task import Task
from runner.common import limits
from runner.common.errors import InputError
from runner.job.selection import bundles_of, select_tasks
from runner.job.settings import JobSettings
from runner.records.job import is_job
from runner.records.metadata import stored_metadata
from runner.records.plan import Plan, PlannedTask, Slot
from runner.records.trial import now
from runner.trial.admission import Consent, admit
from runner.trial.spec import TrialSpec, default_seed


@dataclass
class PlannedJob:
    """A plan, and the loaded things that it names."""

    plan: Plan
    settings: JobSettings
    # A task that has changed since the job began is left out, so that results are never mixed.
    tasks: dict[str, Task]
    warnings: list[str] = field(default_factory=list)

    def spec(self, slot: Slot) -> TrialSpec:
        agent = self.plan.agents.index(slot.agent)
        return TrialSpec(
            task=self.tasks[slot.task],
            agent=self.settings.agents[agent],
            settings=self.settings.trial,
            seed=slot.seed,
            attempt=slot.attempt,
            task_label=slot.task,
            agent_label=slot.agent,
            agent_fingerprint=self.plan.agent_fingerprints[agent],
            job_id=self.plan.id,
        )


def plan_job(settings: JobSettings, consent: Consent) -> PlannedJob:
    return plan_tasks(select_tasks(settings), settings, consent)


def plan_tasks(tasks: dict[str, Task], settings: JobSettings, consent: Consent) -> PlannedJob:
    labels, bundles = _labels(settings.agents), bundles_of(tasks.values())
    trial = admit(bundles, settings.agents, settings.trial, consent)
    settings = settings.model_copy(update={"trial": trial, "agents": list(map(_anchored, settings.agents))})
    rounds = len(tasks) * len(settings.seeds or [None]) * settings.attempts
    limits.TRIALS.check(rounds * len(labels), f"A job of {rounds * len(labels):,} trials")
    jobs = settings.jobs_dir.resolve()
    for task in bundles:
        if jobs.is_relative_to(task.path) and not jobs.is_relative_to(task.path / "jobs"):
            raise InputError(f"{jobs} is inside the task, which the job would change. Give -o another place.")
    fingerprints, notices = check_agents(settings, tasks)
    notices += judge_warnings(settings, tasks)
    plan = Plan(
        id=str(uuid.uuid4()),
        started_at=now(),
        tasks=[_planned(name, task, settings) for name, task in tasks.items()],
        agents=labels,
        agent_fingerprints=fingerprints,
        attempts=settings.attempts,
        shard=settings.shard,
        has_agent_objects=any(agent.instance is not None for agent in settings.agents),
    )
    return PlannedJob(
        plan, settings, tasks, [*(str(one) for task in bundles for one in task.warnings), *notices]
    )


def check_agents(settings: JobSettings, tasks: dict[str, Task]) -> tuple[list[str], list[str]]:
    """Each agent's fingerprint, and what the user should know about them."""
    fingerprints, notices = [], list[str]()
    for spec in settings.agents:
        agent = make_agent(spec)
        for task in bundles_of(tasks.values()):
            agent.check(task)
        if (settings.max_cost or spec.max_trial_cost) and not agent.has_price():
            raise InputError(
                f"A budget cannot be kept for {spec.label}, whose price is not known. Give --price."
            )
        fingerprints.append(agent.fingerprint())
        notices += agent.notices()
    return fingerprints, list(dict.fromkeys(notices))


def judge_warnings(settings: JobSettings, tasks: dict[str, Task]) -> list[str]:
    """What the user should know about the judge. Raises InputError if it cannot be used."""
    judged = next((task for task in tasks.values() if task.record.judge), None)
    if judged is None:
        return []
    from runner.grading.judge_model import judge_notices

    return list(judge_notices(judged, settings.trial, has_budget=bool(settings.max_cost)))


def _planned(name: str, task: Task, settings: JobSettings) -> PlannedTask:
    seeds: list[int | None] = list(dict.fromkeys(settings.seeds or ())) or [default_seed(task)]
    return PlannedTask(
        name=name,
        path=str(task.path),
        digest=task.digest,
        seeds=seeds,
        row=task.row.id if task.row else None,
        question_hash=task.row.question_hash if task.row else None,
        origin=task.origin,
        metadata=stored_metadata(task.config.metadata),
    )


class TaskLoader:
    """Loads the tasks of a stored plan. Each bundle is read once, however many rows it has."""

    def __init__(self) -> None:
        self._bundles: dict[str, Task | str] = {}

    def load(self, entry: PlannedTask) -> Task:
        if entry.path not in self._bundles:
            try:
                self._bundles[entry.path] = load_task(_folder_of(entry))
            except InputError as error:
                self._bundles[entry.path] = str(error)
        bundle = self._bundles[entry.path]
        if isinstance(bundle, str):
            raise InputError(bundle)
        return bundle.for_row(entry.row)


def _folder_of(entry: PlannedTask) -> Path:
    if entry.origin is None:
        return Path(entry.path)
    from runner.bundle.git import GitSource, fetch

    return fetch(GitSource(entry.origin.url, entry.origin.commit, entry.origin.folder))


def _labels(agents: list[AgentSpec]) -> list[str]:
    """A job file may run one agent twice, with different options."""
    seen: Counter[str] = Counter()
    labels = []
    for agent in agents:
        seen[agent.label] += 1
        labels.append(agent.label if seen[agent.label] == 1 else f"{agent.label} #{seen[agent.label]}")
    return labels


def _anchored(agent: AgentSpec) -> AgentSpec:
    """With its path made absolute, so that the job can be resumed from any folder."""
    if agent.kind in ("script", "file") and agent.argument:
        return agent.at(os.path.abspath(os.path.expanduser(agent.argument)))
    return agent


def new_job_folder(jobs_dir: Path, name: str | None, *, prefix: str = "") -> Path:
    if name is not None and (not name.strip(". ") or "/" in name or "\0" in name):
        raise InputError(f"--job-name is {name!r}. Give the name of one folder, and its place with -o.")
    stem = name or f"{prefix}{datetime.now():%Y-%m-%d__%H-%M-%S}"
    folder, number = jobs_dir.resolve() / stem, 1
    try:
        jobs_dir.mkdir(parents=True, exist_ok=True)
        while not _claim(folder):
            if name:
                go_on = f"Go on with it by `runner resume {folder}`" if is_job(folder) else "Move it away"
                raise InputError(f"{folder} exists. {go_on}, or choose another name.")
            number += 1
            folder = folder.with_name(f"{stem}-{number}")
    except OSError as error:
        raise InputError(
            f"{folder} cannot be made: {error.strerror}. Choose another place with -o."
        ) from None
    return folder


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True
