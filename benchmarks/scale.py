"""One job of 100,000 trivial trials against jobs of 1,000, and the commands that read it.

Whole commands, 4 trials at a time. The job takes 6 GB of disk. BENCH_SMALL=1 takes a twentieth of its size.
"""

import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx

from benchmarks.commands import Ran, run_command, run_into
from benchmarks.figures import Figure, seconds
from benchmarks.reports import first_page
from tests.support.bundles import write_task

SMALL, LARGE = 1000, 5000 if os.environ.get("BENCH_SMALL") else 100_000


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        task, jobs = write_task(Path(folder, "trivial")), Path(folder, "jobs")
        run_into(jobs / "warm-up", task)
        # On both sides of the large one, since a shared machine's speed drifts.
        small = [run_into(jobs / "before", task, "-k", SMALL)]
        large = run_into(jobs / "large", task, "-k", LARGE)
        small += [run_into(jobs / "after", task, "-k", SMALL)]
        each, large_each = [one.seconds / SMALL * 1000 for one in small], large.seconds / LARGE * 1000
        peak = statistics.median(one.peak_mb for one in small)
        yield Figure(f"Each of {SMALL:,} trivial trials", each, "ms", note=f"{peak:.1f} MB")
        yield Figure(f"Each of {LARGE:,}", [large_each], "ms", note=f"{large.peak_mb:.1f} MB")
        yield Figure(
            "Time for each, large over small", [large_each / statistics.median(each)], "×", at_most=1.25
        )
        yield Figure("Peak memory, large over small", [large.peak_mb / peak], "×", at_most=1.25)
        yield from _reading(jobs / "large")


def _reading(job: Path) -> Iterator[Figure]:
    def figure(name: str, ran: Ran) -> Figure:
        return Figure(name, [ran.seconds], "s", note=f"{ran.peak_mb:.0f} MB")

    next(job.glob("*/result.json")).unlink()
    yield figure("resume, with one trial to do", run_command("resume", job))
    yield figure("report", run_command("report", job))
    yield figure("compare, with itself", run_command("compare", job, job))
    yield figure("scan", run_command("scan", job))
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=600) as client:
        yield Figure(
            "The viewer, from its start to the job's page", [seconds(partial(first_page, job, client))], "s"
        )
