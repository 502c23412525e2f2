"""A report and the viewer's first pages, on a job of 10,000 trials."""

import random
import subprocess
import tempfile
from pathlib import Path

import httpx

from benchmarks.figures import Figure, seconds
from runner.records.trial import MetricResult, Span, StepResult, TrialResult, Usage
from tests.support.cli import RUNNER, runner
from tests.support.made_jobs import START, made_trial, write_job

REPEATS = 3
NOTE = "100 tasks, 5 seeds, 5 attempts, 4 agents, 3 metrics"


def trial(task: int, seed: int, attempt: int, agent: int, chance: random.Random) -> TrialResult:
    metrics = {name: chance.random() for name in ("format", "answer", "cost")}
    usage = Usage(input_tokens=9000, output_tokens=700, cost_usd=0.01 * (agent + 1))
    return made_trial(
        f"task-{task}",
        f"agent-{agent}",
        sum(metrics.values()) / 3,
        seed=seed,
        attempt=attempt,
        metrics=metrics,
        scoring=[MetricResult(name=k, step="main", weight=1 / 3, value=v) for k, v in metrics.items()],
        steps=[StepResult(name="main", status="graded", rewards=metrics, usage=usage)],
        timings=[Span(phase=phase, started_at=START, seconds=1) for phase in ("setup", "agent", "verifier")],
    )


def first_page(folder: Path, client: httpx.Client) -> None:
    """From starting the command to holding the whole page."""
    command = [*RUNNER, "view", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as viewer:
        try:
            address = viewer.stdout.readline().strip()
            client.get(address).raise_for_status()
        finally:
            viewer.terminate()


def measure() -> list[Figure]:
    chance = random.Random(0)
    trials = [
        trial(task, seed, attempt, agent, chance)
        for task in range(100)
        for seed in range(5)
        for attempt in range(1, 6)
        for agent in range(4)
    ]
    client = httpx.Client(follow_redirects=True, trust_env=False, timeout=120)
    with client, tempfile.TemporaryDirectory() as scratch:
        job = write_job(Path(scratch, "job"), trials)

        def report(*flags: str) -> None:
            runner("report", job, *flags, expect=0)

        work = {
            "Report on 10,000 trials": lambda: report("--baseline", "agent-0"),
            "The same as HTML": lambda: report("--html", "-o", f"{scratch}/report.html"),
            "Viewer, from start to the list of jobs": lambda: first_page(job.parent, client),
            "Viewer, from start to that job's page": lambda: first_page(job, client),
        }
        return [
            Figure(name, [seconds(run) for _ in range(REPEATS)], "s", at_most=3, note=NOTE)
            for name, run in work.items()
        ]
