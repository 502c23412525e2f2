"""What the protections against cheats cost: containers, controls and time."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import runner
from benchmarks.figures import Figure
from runner.environment.scope import Scope
from tests.support.bundles import write_files, write_task

TRIALS, ROUNDS = 50, 3
CHEAT = "printf '#!/bin/sh\\necho 42' > /usr/local/bin/cat; chmod +x /usr/local/bin/cat"


def _job(folder: Path, script: str, **options) -> tuple[float, float, int]:
    """The milliseconds and the containers for each trial, and the controls in all."""
    agent = write_files(folder, {"agent.sh": script}) / "agent.sh"
    with patch.object(Scope, "start", autospec=True, side_effect=Scope.start) as start:
        began = time.perf_counter()
        job = runner.run(
            folder / "task",
            agents=f"script:{agent}",
            attempts=TRIALS,
            concurrency=1,
            backend="native",
            jobs_dir=folder / "jobs",
            **options,
        )
        milliseconds = (time.perf_counter() - began) / TRIALS * 1000
    assert {trial.score for trial in job.trials} == {script != CHEAT}
    return milliseconds, start.call_count / TRIALS, len(list(job.dir.glob("*/control")))


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, honest = Path(name), "echo 42 > /app/answer.txt"
        write_task(folder / "task")
        _job(folder, honest)
        rounds = [(_job(folder, honest), _job(folder, honest, keep_work=False)) for _ in range(ROUNDS)]
        cheat = _job(folder, CHEAT)
    return [
        Figure("Containers for a trial with nothing suspect", [kept[1] for kept, _ in rounds], "", at_most=2),
        Figure(
            "A trivial trial, over one that keeps no work", [a[0] / b[0] for a, b in rounds], "×", at_most=1.1
        ),
        Figure("A trivial cheat, over an honest trial", [cheat[0] / rounds[0][0][0]], "×"),
        Figure(f"Controls for {TRIALS} cheats on one task and seed", [cheat[2]], "", at_most=1),
    ]
