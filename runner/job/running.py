"""Running a job's trials and writing its folder. A new job, a resumed one and a regrade all do this."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from runner.common.cancel import Cancel
from runner.common.errors import Cancelled, InputError, MachineError, RunnerError
from runner.common.files import write_json
from runner.common.limits import TOLERANCE
from runner.common.masking import mask_folder
from runner.common.text import count
from runner.job.executor import Executor, open_executor
from runner.job.guards import EditWatch, JobBudget, check_disk, naming_a_full_disk, signature
from runner.job.planning import PlannedJob, new_job_folder
from runner.job.threads import work_through
from runner.records import store
from runner.records.job import Job, read_trials, slot_of
from runner.records.plan import Slot
from runner.records.to_harbor import JobTotals
from runner.records.trial import Fault, StepResult, TrialResult, Usage, now
from runner.trial.admission import cannot_run_here

OUT_OF_RANGE = (
    "{task} gave the score {score:g}, which is outside 0 to 1. It counts as it is, and can outweigh others."
)


class JobObserver:
    """Follows a job. Its methods are called from many threads."""

    def warning(self, message: str) -> None: ...

    def progress(self, line: str) -> None: ...

    def started(self, job: Job, backend: str) -> None: ...

    def step_finished(self, slot: Slot, step: StepResult) -> None: ...

    def trial_finished(self, trial: TrialResult, *, earlier: bool) -> None:
        """`earlier` marks one that was finished before this run began."""


@dataclass(frozen=True)
class JobEnd:
    job: Job
    # Why the job stopped short of its plan, if it did.
    stopped: RunnerError | None


def refusals(planned: PlannedJob, executor: Executor) -> dict[str, str]:
    """Each task that cannot run here, and why. One row stands for its whole table."""
    bundles = {task.path: (name, task) for name, task in reversed(planned.tasks.items())}
    causes = {
        name: executor.refusal(task, planned.settings.trial) for name, task in reversed(bundles.values())
    }
    return {name: cause for name, cause in causes.items() if cause}


def run_job(planned: PlannedJob, observer: JobObserver, cancel: Cancel, folder: Path | None = None) -> JobEnd:
    """Run all that has no result in `folder`, or start a new job."""
    with closing(open_executor(planned.settings, observer.progress)) as executor:
        if refused := refusals(planned, executor):
            lines = [cannot_run_here(name, cause) for name, cause in refused.items()]
            hint = (
                ["Nothing was run. To run the rest, leave these out with -x."]
                if len(planned.tasks) > len(lines)
                else []
            )
            raise MachineError("\n".join(lines + hint))
        for warning in [*planned.warnings, *executor.warnings(planned.tasks, planned.settings.trial)]:
            observer.warning(warning)
        is_new = folder is None
        folder = folder or new_job_folder(planned.settings.jobs_dir, planned.settings.job_name)
        with naming_a_full_disk(folder), store.writing(folder):
            saved = planned.settings.model_copy(update={"backend": executor.backend_name})
            # A default that was saved would look chosen, and hold a resume on a cluster to it.
            unsaved = {"paths", "seeds", "jobs_dir", "job_name"} | ({"parallel"} - saved.model_fields_set)
            settings = saved.model_dump(mode="json", exclude=unsaved)
            if is_new or settings != planned.plan.settings:
                planned.plan.settings = settings
                store.write_plan(folder, planned.plan)
            return _Run(planned, folder, executor, observer, cancel).run()


class _Run:
    def __init__(
        self, planned: PlannedJob, folder: Path, executor: Executor, observer: JobObserver, cancel: Cancel
    ) -> None:
        self._planned, self._folder, self._executor = planned, folder, executor
        self._observer, self._cancel = observer, cancel
        self._budget = JobBudget(folder, planned.settings.max_cost)
        self._edits = EditWatch()
        self._totals = JobTotals(planned.plan)
        self._lock = threading.Lock()
        self._done: set[Slot] = set()
        # The last try of each trial that is to be run again.
        self._failed: dict[Slot, TrialResult] = {}
        self._edited = {task.name for task in planned.plan.tasks} - set(planned.tasks)
        self._stopped: RunnerError | None = None
        self._warned_of_range = False
        self._originals = _originals(planned.plan.regrade_of, observer)

    def run(self) -> JobEnd:
        job = Job(self._folder, self._planned.plan)
        self._observer.started(job, self._executor.backend_name)
        self._count_finished()
        self._write_totals(finished=False)
        at_once = self._executor.at_once(self._planned.tasks, self._planned.settings)
        threads = min(at_once, self._planned.plan.size() - len(self._done))
        try:
            with suppress(Cancelled), self._cancel.calling(self._executor.close):
                work_through(self._pending(), self._run_slot, threads, self._cancel)
        finally:
            self._write_totals(finished=True)
        if self._cancel.requested:
            self._stopped = RunnerError(self._cancel.reason)
        return JobEnd(job, self._stopped)

    def _count_finished(self) -> None:
        """Count what is finished, and move aside what a kill left half done."""
        problems, readable = list[str](), set()
        for trial in read_trials(self._folder, self._planned.plan, problems):
            assert trial.dir
            readable.add(trial.dir.name)
            if trial.settled:
                self._done.add(slot_of(trial))
                self._totals.add(trial)
                self._observer.trial_finished(trial, earlier=True)
            else:
                self._failed[slot_of(trial)] = trial
        for problem in problems:
            self._observer.warning(problem)
        for name in set(os.listdir(self._folder)) - readable:
            if store.TRIAL_NAME.fullmatch(name) and (self._folder / name).is_dir():
                try:
                    store.read_trial(self._folder / name)
                except store.NewerFormat:
                    raise
                except InputError:
                    mask_folder(
                        self._folder / name, list(self._planned.settings.trial.host_variables().values())
                    )
                    store.set_aside(self._folder / name)

    def _pending(self) -> Iterator[Slot]:
        for slot in self._planned.plan.slots():
            if slot in self._done or (self._planned.plan.regrade_of and slot not in self._originals):
                continue
            if slot.task in self._edited:
                self._refuse_edited(slot.task)
                continue
            if reason := self._budget.why_spent():
                self._cancel.request(reason)
                return
            try:
                check_disk(self._folder)
            except MachineError as error:
                self._stopped = error
                return
            yield slot

    def _refuse_edited(self, task: str) -> None:
        if task not in self._edited:
            # The other rows of its table go with it.
            tasks = self._planned.tasks
            self._edited |= {name for name, other in tasks.items() if other.path == tasks[task].path}
        elif self._stopped:
            return
        names = sorted(self._edited)
        listed = ", ".join(names[:10]) + (", ..." if names[10:] else "")
        self._stopped = InputError(
            f"{listed} has changed since the job began: a file in it was edited, "
            "added or removed. Two versions are never mixed, so its other trials did not run. "
            "Undo the change and resume, or start a new job."
        )

    def _run_slot(self, slot: Slot) -> None:
        """Run one trial, and again after a fault that is not the task's or the agent's."""
        from runner.trial.run import run_with_retries

        def on_retry(failed: TrialResult, seconds: int) -> None:
            assert failed.error
            self._observer.warning(f"{slot.task} will be tried again in {seconds} s: {failed.error.cause}")
            self._totals.retries += 1

        earlier = self._failed.pop(slot, None)
        if earlier and earlier.dir:
            earlier.dir = store.set_aside(earlier.dir)
        retries = self._planned.settings.retries
        result = run_with_retries(
            lambda failed: self._try(slot, failed or earlier), retries, self._cancel, on_retry
        )
        with self._lock:
            self._totals.add(result)
            if not (self._warned_of_range or -TOLERANCE <= (result.score or 0) <= 1 + TOLERANCE):
                self._warned_of_range = True
                self._observer.warning(OUT_OF_RANGE.format(task=slot.task, score=result.score))
            with (self._folder / "job.log").open("a", encoding="utf-8", errors="backslashreplace") as log:
                name = result.dir and result.dir.name
                log.write(f"{now():%Y-%m-%d %H:%M:%S} {name} {result.status} {result.score}\n")
            self._observer.trial_finished(result, earlier=False)

    def _try(self, slot: Slot, failed: TrialResult | None) -> TrialResult:
        from runner.trial.episode import Hooks
        from runner.trial.regrade import REGRADE_ERROR, can_go_on

        spec = self._planned.spec(slot)
        folder = store.new_trial_folder(self._folder, slot.task)
        hooks = Hooks(self._cancel, lambda step: self._observer.step_finished(slot, step), self._spend)
        saved = store.read_trial(self._originals[slot]) if self._originals else None
        before = signature(spec.task)
        reused = failed if failed and not saved and can_go_on(failed, spec) else None
        result = self._executor.run(spec, folder, hooks, saved or reused)
        if reused and result.error and result.error.kind == REGRADE_ERROR:
            shutil.rmtree(folder)
            return self._try(slot, None)
        after = signature(spec.task)
        if self._edits.edited(spec.task, after):
            self._refuse_edited(slot.task)
            result = spec.blank_result("cancelled")
        elif after != before and result.status != "cancelled":
            # An edit that was undone again leaves the digest as it was, but the trial may have seen it.
            result = spec.blank_result("error")
            cause = f"A file in {spec.task.path} was written to while the trial ran."
            result.error = Fault(phase="setup", cause=cause, kind="TaskEditedError", retryable=True)
        store.write_trial(folder, result)
        return result

    def _spend(self, usage: Usage) -> None:
        if usage.cost_usd is None and self._planned.settings.max_cost:
            self._cancel.request(
                "A reply came with no token counts or no price, so --max-cost cannot be kept."
            )
        if usage.cost_usd:
            try:
                self._budget.charge(usage.cost_usd)
            except OSError as error:
                self._cancel.request(f"The job's spending cannot be recorded: {error}.")
        if reason := self._budget.why_spent():
            self._cancel.request(reason)

    def _write_totals(self, *, finished: bool) -> None:
        write_json(self._folder / "result.json", self._totals.document(finished=finished))


def _originals(job: str | None, observer: JobObserver) -> dict[Slot, Path]:
    """For a regrade, the folder of each trial that is to be graded again."""
    if job is None:
        return {}
    plan, problems = store.read_plan(Path(job)), list[str]()
    trials = read_trials(Path(job), plan, problems)
    found = {slot_of(trial): trial.dir for trial in trials if trial.dir and trial.status != "cancelled"}
    if plan and (absent := plan.size() - len(found)):
        problems.append(f"{job} has no result for {count(absent, 'trial')}. To grade all, resume it first.")
    for problem in problems:
        observer.warning(problem)
    return found
