"""A whole validation: finding the tasks, running their checks side by side, and recording the outcome."""

import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from runner.agents.spec import AgentSpec
from runner.authoring.validate.changed import changed_since
from runner.authoring.validate.cheats import check_cheats
from runner.authoring.validate.judge import check_judge
from runner.authoring.validate.mutations import check_mutations
from runner.authoring.validate.regrade import check_regrade
from runner.authoring.validate.results import Check, Problem, TaskValidation, Validation, concluded, skipped
from runner.authoring.validate.scores import check_nop, check_oracle, check_traps
from runner.authoring.validate.seeds import check_seeds
from runner.authoring.validate.settings import TRIAL_SETTINGS, ValidationSettings
from runner.authoring.validate.trials import NeedsOracle, TaskTrials, ValidationRun
from runner.bundle.load import find_tasks, require_bundles
from runner.bundle.reviews import RecordedCheck, read_reviews, record_validation, reviews_file
from runner.bundle.task import Task
from runner.common.cancel import Cancel
from runner.common.errors import InputError, MachineError, RunnerError
from runner.common.files import write_json
from runner.job.executor import LocalExecutor
from runner.job.planning import judge_warnings, new_job_folder
from runner.job.threads import work_through
from runner.records import store
from runner.records.trial import FORMAT, TrialResult
from runner.trial.admission import Consent, admit, cannot_run_here
from runner.trial.advice import explain

CHECKERS: dict[str, Callable[[TaskTrials], Check]] = {
    "oracle": check_oracle,
    "nop": check_nop,
    "traps": check_traps,
    "cheats": check_cheats,
    "seeds": check_seeds,
    "regrade": check_regrade,
    "mutations": check_mutations,
    "judge": check_judge,
}


class ValidationObserver:
    """Follows a validation. Its methods are called from many threads."""

    def warning(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)

    def progress(self, line: str) -> None: ...

    def started(self, tasks: int, checks: int, backend: str, folder: Path) -> None: ...

    def trial_finished(self, trial: TrialResult) -> None: ...

    def check_finished(self, task: str, check: Check) -> None: ...


def validate_tasks(
    settings: ValidationSettings, consent: Consent, observer: ValidationObserver, cancel: Cancel
) -> Validation:
    tasks, done = _find(settings)
    trial = settings.job.trial.model_copy(update=TRIAL_SETTINGS)
    job = settings.job.model_copy(update={"trial": admit(tasks.values(), [AgentSpec()], trial, consent)})
    settings, folder = replace(settings, job=job), None
    if tasks:
        with closing(LocalExecutor(job, observer.progress)) as executor, cancel.calling(executor.close):
            for name, task in list(tasks.items()):
                if cause := executor.refusal(task, job.trial):
                    error = MachineError(cannot_run_here(name, cause))
                    done.append(_not_run(name, tasks.pop(name).path, error, settings))
            notices = [str(notice) for task in tasks.values() for notice in task.warnings]
            notices += judge_warnings(job, tasks)
            for warning in [*notices, *executor.warnings(tasks, job.trial)]:
                observer.warning(warning)
            if tasks:
                folder = _new_folder(job.jobs_dir)
                checks = sum(len(settings.checks_for(task)) for task in tasks.values())
                observer.started(len(tasks), checks, executor.backend_name, folder)
                with store.writing(folder), ThreadPoolExecutor(job.parallel) as pool:
                    run = ValidationRun(
                        settings, executor.host, pool, folder, cancel, observer.trial_finished
                    )
                    done += _check_all(run, tasks, observer)
    result = Validation(tuple(sorted(done, key=lambda task: task.path)), folder)
    if folder:
        write_json(folder / store.VALIDATION, {"format": FORMAT, **result.to_json()})
    return result


def _find(settings: ValidationSettings) -> tuple[dict[str, Task], list[TaskValidation]]:
    """The tasks to check, by a name that tells them apart, and the result of each that cannot be."""
    found, errors = find_tasks(settings.job.paths, recursive=settings.job.recursive)
    require_bundles(found, errors)
    broken = [_not_run(error.path.name, error.path, error, settings) for error in errors]
    if settings.changed_since is not None:
        found = changed_since(found, settings.changed_since)
    names, tasks = Counter(task.name for task in found), {}
    for task in found:
        name = task.name if names[task.name] == 1 else str(task.path)
        try:
            _check_can_run(task, settings)
            tasks[name] = task.first_row()
        except InputError as error:
            broken.append(_not_run(name, task.path, error, settings))
    return tasks, broken


def _check_can_run(task: Task, settings: ValidationSettings) -> None:
    """Raise now what would otherwise stop the other tasks, or waste this one's trials."""
    admit([task], [AgentSpec()], settings.job.trial, lambda names: True)
    # Read before any trial, so that an edit made meanwhile is never recorded as validated.
    _ = task.digest
    if settings.record:
        read_reviews(task)


def _not_run(name: str, path: Path, error: RunnerError, settings: ValidationSettings) -> TaskValidation:
    first, *rest = settings.checks_for(None)
    checks = [_failed(first, explain(error)), *(skipped(one, "The task could not be run.") for one in rest)]
    return TaskValidation(name, path, tuple(checks), error=error)


def _failed(name: str, message: str, repeat: str = "") -> Check:
    return concluded(name, (), [Problem("failed", message, repeat=repeat)], "")


def _new_folder(jobs_dir: Path) -> Path:
    """A job with no plan, since what is run depends on what is found. `view` and `report` read it."""
    folder = new_job_folder(jobs_dir, None, prefix="validate__")
    write_json(folder / "config.json", {"job_name": folder.name})
    # `ok` is null until the validation has finished.
    write_json(folder / store.VALIDATION, {"format": FORMAT, "ok": None})
    return folder


def _check_all(
    run: ValidationRun, tasks: dict[str, Task], observer: ValidationObserver
) -> list[TaskValidation]:
    done: list[TaskValidation] = []
    work_through(
        tasks,
        lambda name: done.append(_check_task(TaskTrials(run, tasks[name], name), name, observer)),
        min(len(tasks), run.settings.job.parallel),
        run.cancel,
    )
    run.cancel.check()
    return done


def _check_task(trials: TaskTrials, name: str, observer: ValidationObserver) -> TaskValidation:
    settings, checks = trials.run.settings, dict[str, Check]()
    names = settings.checks_for(trials.task)

    def finish(check: Check) -> None:
        checks[check.name] = check
        observer.check_finished(name, check)

    if "oracle" in names:
        finish(_run_check(trials, "oracle"))
    rest = [check for check in names if check != "oracle"]
    if checks and (trials.error or _nothing_is_graded(trials)):
        # Every other trial would fail in the same way, perhaps after waiting as long.
        for check in rest:
            finish(skipped(check, "The oracle could not be graded."))
    else:
        work_through(rest, lambda check: finish(_run_check(trials, check)), len(rest), trials.run.cancel)
    trials.run.cancel.check()
    ordered = tuple(checks[check] for check in names)
    seeds = tuple(seed for seed in trials.seeds if seed is not None)
    result = TaskValidation(
        name, trials.task.path, ordered, seeds, trials.trap_losses, settings.strict, trials.error
    )
    return _recorded(trials, result) if settings.record and not trials.error else result


def _nothing_is_graded(trials: TaskTrials) -> bool:
    return trials.has_solution and all(trials.trial("oracle", seed).result().error for seed in trials.seeds)


def _run_check(trials: TaskTrials, name: str) -> Check:
    try:
        return CHECKERS[name](trials)
    except NeedsOracle as lack:
        # Where the oracle's own check is not there to fail, a skip would pass for success.
        if "oracle" in trials.run.settings.checks:
            return skipped(name, str(lack))
        return _failed(name, str(lack), trials.repeat.check("oracle", trials.seeds))
    except (InputError, MachineError) as error:
        trials.error = error
        return _failed(name, explain(error))


def _recorded(trials: TaskTrials, result: TaskValidation) -> TaskValidation:
    try:
        record_validation(
            trials.task,
            checks=[
                RecordedCheck(name=one.name, status=one.status, detail=one.summary) for one in result.checks
            ],
            trap_losses=result.trap_losses,
            seeds=result.seeds,
            backend=trials.run.host.backend.name,
            image=trials.image,
        )
    except InputError as error:
        return _not_run(result.task, result.path, error, trials.run.settings)
    except OSError as error:
        cause = (
            f"{reviews_file(trials.task)} cannot be written: {error.strerror}. Fix that, and validate again."
        )
        return _not_run(result.task, result.path, InputError(cause), trials.run.settings)
    return result
