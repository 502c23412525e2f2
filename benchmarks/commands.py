"""Running the real command as a whole process, and checking what it scored."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.records.job import load_job
from runner.records.trial import TrialResult

FLAGSHIP = Path(__file__).parents[1] / "tasks/pf-e2e-change-request"
RUNNER = str(Path(sys.executable).with_name("runner"))
# A child's peak memory starts from its parent's, so the measuring is left to a parent that is small.
PEAK = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Ran:
    seconds: float
    peak_mb: float
    trials: Sequence[TrialResult] = ()


def run_command(*arguments: object, env: dict[str, str] | None = None) -> Ran:
    """It must exit with 0."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-IS", "-c", PEAK, RUNNER, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr[-2000:])
    return Ran(seconds, int(done.stdout.split()[-1]) / 1024)


def run_into(job: Path, task: Path, *options: object, env: dict[str, str] | None = None) -> Ran:
    """On the native back end. Every trial must score 1."""
    place = ("-o", job.parent, "--job-name", job.name)
    return run_command("run", task, "-e", "native", *place, "--min-score", 1, *options, env=env)


def run_job(task: Path, *options: object, env: dict[str, str] | None = None) -> Ran:
    """The same in a temporary folder, from which the trials are read."""
    with tempfile.TemporaryDirectory() as jobs:
        ran = run_into(job := Path(jobs, "job"), task, *options, env=env)
        return replace(ran, trials=load_job(job).trials)
