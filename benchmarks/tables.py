"""How long planning a table task takes, start-up included, and what a large table adds to a trial."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure, seconds
from runner.authoring.new import new_table_task
from tests.support.cli import runner_json

TRIALS = 40


def write_task(scratch: Path, rows: int) -> Path:
    table = scratch / f"{rows}.csv"
    lines = (f"q{row},What is {row} times 7?,{row * 7},topic {row % 9}\n" for row in range(rows))
    table.write_text("id,question,answer,topic\n" + "".join(lines))
    new_table_task(scratch / f"rows-{rows}", table)
    return scratch / f"rows-{rows}"


def plan(task: Path, rows: int) -> None:
    assert runner_json("run", task, "--dry-run", expect=0)["planned"] == rows


def run(task: Path) -> None:
    runner_json("run", task, "-l", TRIALS, "--min-score", 1, cwd=task.parent, expect=0)


def measure() -> list[Figure]:
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (1_000, 10_000):
            task = write_task(Path(scratch), rows)
            planning = [seconds(partial(plan, task, rows)) for _ in range(3)]
            running = [seconds(partial(run, task)) for _ in range(3)]
            figures.append(Figure(f"Planning {rows:,} rows", planning, "s", at_most=5))
            figures.append(Figure(f"Running {TRIALS} of {rows:,} rows", running, "s"))
    return figures
