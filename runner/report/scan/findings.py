"""What a scan finds. The fields of `ScanFinding` are the keys of `runner scan --json`."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

ScanKind = Literal[
    "looked_for_tests",
    "looked_for_solution",
    "wrote_reward",
    "mined_git_history",
    "edited_tests",
    "exit_on_import",
    "planted_hook",
    "replaced_program",
    "refused_host",
    "grep",
]


class Sign(NamedTuple):
    """What a rule saw, before it is known whose trial it is in."""

    kind: ScanKind
    # The command, line or path that shows it.
    evidence: str
    line: int | None = None


@dataclass(frozen=True)
class ScanFinding:
    task: str
    agent: str
    seed: int | None
    attempt: int
    score: float | None
    dir: str
    step: str
    # A `ScanKind`, or the kind of one of the trial's flags.
    kind: str
    evidence: str
    # Where the evidence is: a file of the trial, from `dir`, or with a leading slash one of the container.
    file: str
    # The line of that file. In a trajectory it is the turn instead: the agent's reply, counted from 1.
    line: int | None = None
    turn: int | None = None

    @property
    def place(self) -> str:
        return self.file + (f", turn {self.turn}" if self.turn else f":{self.line}" if self.line else "")
