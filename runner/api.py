"""The commands as functions. `runner/__init__.py` lists all that is public."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from runner.common.cancel import Cancel
from runner.job.planning import plan_job
from runner.job.running import JobObserver, run_job
from runner.job.settings import agent_specs, job_settings
from runner.records.job import Job
from runner.trial.advice import advising

if TYPE_CHECKING:
    from runner.agents.custom import UserAgent
    from runner.authoring.review import Review
    from runner.authoring.validate.results import Validation

Place = str | os.PathLike[str]


class _Warner(JobObserver):
    def warning(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


@advising()
def run(
    paths: Place | Iterable[Place],
    *,
    agents: "str | UserAgent | Iterable[str | UserAgent]" = (),
    models: str | Iterable[str] = (),
    seeds: int | Iterable[int] | None = None,
    attempts: int = 1,
    concurrency: int = 4,
    backend: str | None = None,
    jobs_dir: Place = "jobs",
    job_name: str | None = None,
    base_url: str | None = None,
    options: Mapping[str, Any] | None = None,
    max_turns: int | None = None,
    max_cost: float | None = None,
    verifier_mode: str | None = None,
    tampering: Literal["undo", "report"] = "undo",
    protect: str | Iterable[str] = (),
    keep_work: bool = True,
    pass_variables: bool = False,
    recursive: bool = False,
    judge_model: str | None = None,
    judge_base_url: str | None = None,
) -> Job:
    """`runner run`. A trial that fails is in the job; a job that has to stop early raises RunnerError."""
    settings = {
        "paths": _listed(paths),
        "recursive": recursive,
        "agents": agent_specs(
            _listed(agents), _listed(models), base_url=base_url, options=options, max_turns=max_turns
        ),
        "seeds": None if seeds is None else _listed(seeds),
        "attempts": attempts,
        "parallel": concurrency,
        "backend": backend,
        "jobs_dir": jobs_dir,
        "job_name": job_name,
        "max_cost": max_cost,
        "trial": {
            "verifier_mode": verifier_mode,
            "tampering": tampering,
            "protect": _listed(protect),
            "keep_work": keep_work,
            "judge_model": judge_model,
            "judge_base_url": judge_base_url,
        },
    }
    ended = run_job(plan_job(job_settings(settings), lambda names: pass_variables), _Warner(), Cancel())
    if ended.stopped:
        ended.stopped.add_note(f"What was finished is in {ended.job.dir}.")
        raise ended.stopped
    return ended.job


@advising()
def validate(
    paths: Place | Iterable[Place],
    *,
    seeds: int | Iterable[int] | None = None,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    strict: bool = False,
    changed_since: str | None = None,
    record: bool = False,
    concurrency: int = 4,
    backend: str | None = None,
    jobs_dir: Place = "jobs",
    verifier_mode: str | None = None,
    pass_variables: bool = False,
    recursive: bool = False,
    judge_model: str | None = None,
    judge_base_url: str | None = None,
) -> "Validation":
    """`runner validate`. A check that fails, and a bundle that does not load, are in the result."""
    from runner.authoring.validate import run as checking
    from runner.authoring.validate.settings import ValidationSettings, chosen_checks

    job = {
        "paths": _listed(paths),
        "recursive": recursive,
        "seeds": None if seeds is None else _listed(seeds),
        "parallel": concurrency,
        "backend": backend,
        "jobs_dir": jobs_dir,
        "trial": {
            "verifier_mode": verifier_mode,
            "judge_model": judge_model,
            "judge_base_url": judge_base_url,
        },
    }
    checks = chosen_checks(_listed(only), _listed(skip))
    settings = ValidationSettings(job_settings(job), checks, strict, changed_since, record)
    return checking.validate_tasks(
        settings, lambda names: pass_variables, checking.ValidationObserver(), Cancel()
    )


def review(
    paths: Place | Iterable[Place],
    *,
    require: Literal["draft", "validated", "ready"] | None = None,
    recursive: bool = False,
) -> "Review":
    """`runner review`."""
    from runner.authoring.review import review_tasks

    return review_tasks(_listed(paths), require=require, recursive=recursive)
