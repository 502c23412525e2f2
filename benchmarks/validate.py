"""How long `runner validate` takes on the flagship, start-up included, with its image built."""

import subprocess
import sys
import tempfile

from benchmarks.figures import Figure, seconds
from runner.common import paths

FLAGSHIP = paths.bundled() / "tasks" / "pf-e2e-change-request"


def validate(*flags: str) -> None:
    with tempfile.TemporaryDirectory() as jobs:
        command = [sys.executable, "-m", "runner", "validate", str(FLAGSHIP), "--strict", "-e", "native"]
        done = subprocess.run([*command, "-o", jobs, *flags], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"The validation failed: {done.stdout}{done.stderr}")


def measure() -> list[Figure]:
    # Builds the image, and fills the cache of seed data.
    validate("--only", "nop")
    oracle = [seconds(lambda: validate("--only", "oracle")) for _ in range(3)]
    return [
        Figure("The flagship's oracle check on five seeds, native", oracle, "s", at_most=8),
        Figure("The flagship's whole validation, native", [seconds(validate)], "s", at_most=90),
    ]
