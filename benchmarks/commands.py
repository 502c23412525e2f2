"""Running the real command as a whole process, and checking what it scored."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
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
    trials: list[TrialResult]


def run_job(task: Path, *options: object, env: dict[str, str] | None = None) -> Ran:
    """On the native back end. Every trial must score 1."""
    with tempfile.TemporaryDirectory() as jobs:
        argv = [RUNNER, "run", task, "-e", "native", "-o", jobs, "--job-name", "job", "--min-score", 1]
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-IS", "-c", PEAK, *map(str, [*argv, *options])],
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr[-2000:])
        return Ran(seconds, int(done.stdout.split()[-1]) / 1024, load_job(Path(jobs, "job")).trials)
