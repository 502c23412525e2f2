"""Size limits. Each can be changed with its variable."""

import os
from dataclasses import dataclass

from runner.common.errors import InputError

MIB = 1 << 20
# Scores, weights and thresholds that differ by no more than this are equal.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        if not text.isdecimal() or int(text) < 1:
            raise InputError(f"{self.variable} is {text!r}. Set it to a whole number of {self.unit}.")
        return int(text)

    def refusal(self, subject: object) -> str:
        return f"{subject} is over the limit of {self.value:,} {self.unit}. Raise it with {self.variable}."

    def check(self, amount: int, subject: object) -> None:
        if amount > self.value:
            raise InputError(self.refusal(subject))


FILE_BYTES = Limit("RUNNER_MAX_FILE_BYTES", MIB, "bytes")
CASE_FILE_BYTES = Limit("RUNNER_MAX_CASE_FILE_BYTES", 64 * MIB, "bytes")
DEPTH = Limit("RUNNER_MAX_DEPTH", 64, "levels of nesting")
STEPS = Limit("RUNNER_MAX_STEPS", 200, "steps")
TRIALS = Limit("RUNNER_MAX_TRIALS", 1_000_000, "trials")
ARTIFACT_BYTES = Limit("RUNNER_MAX_ARTIFACT_BYTES", 1024 * MIB, "bytes")
ARTIFACT_FILES = Limit("RUNNER_MAX_ARTIFACT_FILES", 100_000, "files")
PROCESSES = Limit("RUNNER_MAX_PROCESSES", 4096, "processes")
OUTPUT_BYTES = Limit("RUNNER_MAX_OUTPUT_BYTES", 64 * MIB, "bytes")
SEED_CACHE_BYTES = Limit("RUNNER_MAX_SEED_CACHE_BYTES", 2048 * MIB, "bytes")
FREE_DISK_BYTES = Limit("RUNNER_MIN_FREE_BYTES", 512 * MIB, "bytes")
