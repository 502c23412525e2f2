"""What `run`, `resume` and `regrade` share: following a job, stopping it on a signal, and the exit code."""

import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

from runner.cli.output import note, print_json
from runner.cli.progress import Bar
from runner.cli.summary import Summary
from runner.cli.trial_text import number, outcome, title
from runner.common import preload
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled
from runner.common.text import count
from runner.job.planning import PlannedJob
from runner.job.running import JobObserver, run_job
from runner.records.job import Job
from runner.records.plan import Slot
from runner.records.trial import StepResult, TrialResult
from runner.trial.admission import Consent

INTERRUPTED = "Interrupted."
# A larger job does not get a line for each trial. A terminal has its bar, and a log a count now and then.
MOST_LISTED = 40
# In such a job, the lines of each kind that are printed: warnings with one cause, errors, news of builds.
MOST_ALIKE = 3
SECONDS_BETWEEN_COUNTS = 60


def consent(yes: bool) -> Consent:
    def ask(names: list[str]) -> bool:
        question = f"Pass these variables of the host into the containers: {', '.join(names)}?"
        return yes or (sys.stdin.isatty() and typer.confirm(question, err=True))

    return ask


@contextmanager
def stopped_by_signals() -> Iterator[Cancel]:
    """The first SIGINT or SIGTERM stops the work in good order. A second gives up on that."""
    cancel, received = Cancel(), list[int]()
    stopping = threading.Thread(target=cancel.request, args=(INTERRUPTED,), daemon=True)

    def handle(signum: int, _frame: object) -> None:
        if received:
            os._exit(Cancelled.exit_code)
        received.append(signum)
        # Not from here: the handler may have interrupted a thread that holds a lock which this needs.
        stopping.start()

    before = {signum: signal.signal(signum, handle) for signum in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield cancel
    finally:
        if received:
            stopping.join()
        for signum, handler in before.items():
            signal.signal(signum, handler)


class JobProgress(JobObserver):
    def __init__(self, planned: PlannedJob, bar: Bar) -> None:
        self._job, self._bar = planned, bar
        self._planned, self._finished = planned.plan.size(), 0
        self.summary = Summary(planned.settings.min_score)
        self._large = self._planned > MOST_LISTED
        self._lock, self._printed = threading.Lock(), Counter[tuple[str, str]]()
        self._counted_at = time.monotonic()

    def warning(self, message: str) -> None:
        # A warning begins with its task or file, and then gives the cause.
        if self._wanted("warning", message.partition(": ")[2] or message):
            self._bar.line(f"warning: {message}", "yellow")

    def progress(self, line: str) -> None:
        if self._wanted("progress", line.partition(" ")[0]):
            self._bar.line(line, "dim")
        else:
            self._bar.describe(line)

    def _wanted(self, what: str, kind: str) -> bool:
        with self._lock:
            self._printed[what, kind] += 1
            return not self._large or self._printed[what, kind] <= MOST_ALIKE

    def held_back(self) -> list[str]:
        """A line for each warning that came more often than it was printed."""
        return [
            f"warning: {times - MOST_ALIKE:,} more of: {kind}"
            for (what, kind), times in self._printed.items()
            if what == "warning" and self._large and times > MOST_ALIKE
        ]

    def started(self, job: Job, backend: str) -> None:
        self._bar.line(f"{count(self._planned, 'trial')} on the {backend} back end, in {job.dir}")
        self._bar.start(self._planned)

    def step_finished(self, slot: Slot, step: StepResult) -> None:
        if self._planned == 1 and len(self._job.tasks[slot.task].steps) > 1:
            self._bar.line(f"step {step.name}: reward {number(step.reward)}")

    def trial_finished(self, trial: TrialResult, *, earlier: bool) -> None:
        self.summary.add(trial)
        if self._job.plan.regrade_of:
            self.summary.add_regraded(trial)
        self._finished += 1
        counts = self.summary.counts
        status = f"{counts['graded']:,} graded, {count(counts['error'], 'error')}"
        self._bar.advance(status)
        if earlier:
            return
        place = f"[{self._finished}/{self._planned}]"
        if not self._large or (trial.error and self._wanted("error", trial.error.kind)):
            self._bar.line(f"{place} {title(trial)}: {outcome(trial)}")
        elif not self._bar.live and self._time_to_count():
            self._counted_at = time.monotonic()
            self._bar.line(f"{place} {status}")

    def _time_to_count(self) -> bool:
        """At each tenth of the job, and often enough that a CI service does not take it for hung."""
        new_tenth = self._finished * 10 // self._planned > (self._finished - 1) * 10 // self._planned
        return new_tenth or time.monotonic() - self._counted_at > SECONDS_BETWEEN_COUNTS


def run_and_report(planned: PlannedJob, folder: Path | None, *, as_json: bool) -> None:
    preload.want("runner.trial.run", "runner.trial.regrade")  # While the back end starts.
    preload.want("rich.console", "rich.table")  # While the first trial runs.
    # Users' agents and tools run in this process, and what they print is no part of the result.
    with stopped_by_signals() as cancel, redirect_stdout(sys.stderr), Bar() as bar:
        progress = JobProgress(planned, bar)
        ended = run_job(planned, progress, cancel, folder)
    for line in progress.held_back():
        note(line)
    if as_json:
        print_json(ended.job.to_json())
    else:
        progress.summary.show(ended.job)
    counts = progress.summary.counts
    if cancel.reason == INTERRUPTED:
        raise Cancelled(f"Interrupted. Go on with: runner resume {ended.job.dir}")
    if ended.stopped:
        raise ended.stopped
    least, excused, short = planned.settings.min_mean, 0, list[str]()
    if least is not None:
        short = progress.summary.under_min_mean(planned.plan, least)
        # The mean has counted each error as 0. Only --min-score asks more of a single trial.
        excused = counts["error"] if planned.settings.min_score is None else 0
    sys.stdout.flush()
    for line in short:
        note(line)
    if short or counts["under"] or counts["graded"] + excused < ended.job.planned:
        raise typer.Exit(1)
