"""What `runner scan` finds, for one trial at once and for a whole job in the background."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import get_args

from runner.common.errors import InputError
from runner.records import store
from runner.records.changes import ARCHIVE, INDEX
from runner.records.job import Job
from runner.records.plan import Plan
from runner.records.trial import TrialResult, step_folder
from runner.report.scan.findings import ScanFinding, ScanKind
from runner.report.scan.trials import Scanner, is_one_file
from runner.viewer.folder import is_plain_name

KINDS = [kind for kind in get_args(ScanKind) if kind != "grep"]
# How long a page waits for a scan, before it shows what has been found so far.
WAIT_SECONDS = 2


class JobScan:
    """Scans each trial once, and keeps the findings."""

    def __init__(self) -> None:
        self.scanner = Scanner()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        # By each scanned trial's folder. Flags are not repeated here.
        self.found: dict[Path | None, list[ScanFinding]] = {}

    def advance(self, job: Job) -> int:
        """Scan for a little while, go on in the background, and return how many trials are left."""
        with self._lock:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self.scan, args=(job.plan, job.trials), daemon=True)
                self._thread.start()
        self._thread.join(WAIT_SECONDS)
        return sum(trial.dir not in self.found for trial in job.trials)

    def scan(self, plan: Plan | None, trials: list[TrialResult]) -> None:
        for trial in trials:
            if trial.dir in self.found:
                continue
            found = []
            if _is_plain(trial):
                found = self.scanner.trial(trial, is_one_file=is_one_file(trial.agent, plan))
            else:
                self.scanner.problems.append(f"{trial.dir} holds a link or a pipe, and was not scanned.")
            self.found[trial.dir] = [finding for finding in found if finding.kind in KINDS]


def findings_of(job: Path | None, trial: TrialResult) -> list[ScanFinding]:
    plan, scan = None, JobScan()
    # The plan can be large, and matters only for a script.
    if job and trial.agent_name.startswith("script"):
        with suppress(InputError):
            plan = store.read_plan(job)
    scan.scan(plan, [trial])
    return scan.found[trial.dir]


def _is_plain(trial: TrialResult) -> bool:
    """Whether a scan would stay inside the trial's folder, and open only regular files."""
    assert trial.dir
    for step in trial.steps:
        if not is_plain_name(step.name):
            return False
        folder = step_folder(trial.dir, step.name, len(trial.steps))
        if any(map(os.path.islink, (trial.dir / "steps", folder, folder / "agent"))):
            return False
        stored = filter(os.path.lexists, (f"{folder}/{INDEX}", f"{folder}/{ARCHIVE}"))
        if any(os.path.islink(path) or not os.path.isfile(path) for path in stored):
            return False
    return True
