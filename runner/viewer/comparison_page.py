"""The page of two jobs side by side, with the figures of `runner compare`."""

from functools import lru_cache

from runner.common.errors import InputError
from runner.common.limits import TOLERANCE
from runner.records.job import Job
from runner.report import comparison_tables
from runner.report.comparison import Comparison, compare
from runner.viewer.folder import Folder
from runner.viewer.job_page import job_page
from runner.viewer.jobs import Jobs, are_comparable, started_at
from runner.viewer.render import Query, paged, render


def comparison_page(folder: Folder, jobs: Jobs, query: Query) -> str:
    """The earlier job is the base, unless `base` names the other. Any other choice of jobs is pooled."""
    chosen = jobs.chosen(query.get("at", []))
    if not are_comparable(chosen):
        return job_page(folder, jobs, query)
    base, new = sorted(
        chosen, key=lambda job: (folder.name(job.dir) != query.one("base"), started_at(job), job.name)
    )
    running = base.running or new.running
    found = _compare(base, new, query.one("base_agent"), query.one("new_agent"), running)
    sections = []
    for number, pair in enumerate(found.pairs):
        tasks = [task for task in pair.tasks if query.finds(task.task)]
        unscored = [task for task in pair.unscored if query.finds(task.task)]
        pages = paged(tasks, query.one(f"page{number}")), paged(unscored, query.one(f"unscored{number}"))
        sections.append((pair, *pages))
    return render(
        "comparison.html",
        comparison=found,
        sections=sections,
        base=base,
        new=new,
        base_agents=_agents(base),
        new_agents=_agents(new),
        tables=comparison_tables,
        tolerance=TOLERANCE,
        name=folder.name,
        query=query,
        live=running,
    )


@lru_cache(maxsize=1)
def _compare(base: Job, new: Job, base_agent: str, new_agent: str, running: bool) -> Comparison:
    """`running` is part of the cache's key, since the warnings depend on it."""
    try:
        return compare(base, new, base_agent=base_agent or None, new_agent=new_agent or None)
    except InputError:
        olds, news = _agents(base), _agents(new)
        if not (olds and news):
            raise
    found = compare(base, new, base_agent=base_agent or olds[0], new_agent=new_agent or news[0])
    found.warnings.insert(0, "No agent has the same name in both jobs. Choose which two to compare, above.")
    return found


def _agents(job: Job) -> list[str]:
    return job.plan.agents if job.plan else list(dict.fromkeys(trial.agent for trial in job.trials))
