"""How long `runner review` takes over a large suite, start-up included."""

import random
import shutil
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, seconds
from runner.common import paths
from tests.support.cli import runner_json

BUNDLES = 500


def write_suite(folder: Path) -> None:
    """Copies of the flagship, each with its own name and with the words of its prompts shuffled."""
    source = paths.bundled() / "tasks"
    for number in range(BUNDLES):
        task = shutil.copytree(source / "pf-e2e-change-request", folder / f"task-{number}")
        settings = task / "task.toml"
        settings.write_text(settings.read_text().replace("minimal-amendment", str(number)))
        for instruction in task.glob("steps/*/instruction.md"):
            words = instruction.read_text().split(" ")
            random.Random(number).shuffle(words)
            instruction.write_text(" ".join(words))
    shutil.copy(source / "CONVENTIONS.md", folder)


def review(folder: Path) -> None:
    assert len(runner_json("review", folder, expect=0)["tasks"]) == BUNDLES


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "tasks")
        write_suite(folder)
        samples = [seconds(lambda: review(folder)) for _ in range(3)]
    return [Figure(f"Review of {BUNDLES} bundles like the flagship", samples, "s", at_most=10)]
