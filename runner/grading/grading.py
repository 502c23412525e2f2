"""One run of a step's tests, and what its logs show."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.common.errors import TaskFailure
from runner.common.text import without_colour
from runner.grading.rewards import Verdict
from runner.records.trial import FlagKind, InstallCacheUse
from runner.sandbox.protocol import SandboxWrecked

OUTPUT = "test-stdout.txt"
# Of a longer log, the start and the end are read.
MOST_BYTES = 1 << 19
MOST_LOGS = 20
# How pytest, unittest, Jest, Mocha, Go, Cargo, CTest and TAP say that tests have passed.
SUMMARY = re.compile(
    r"\b\d+ (passed|passing)\b|^Ran [1-9]\d* tests? in|^ok\s|^PASS$|% tests passed|^\W{1,3} ?pass [1-9]", re.M
)


@dataclass(frozen=True)
class Grading:
    folder: Path
    # There is one or the other.
    verdict: Verdict | None = None
    failure: TaskFailure | SandboxWrecked | None = None
    # What the verdict is worth, as one number. 0 with no verdict.
    credit: float = 0
    exit_code: int = 0
    seconds: float = 0
    # The user id that owns each file in /logs/verifier.
    owners: Mapping[str, int] = field(default_factory=dict)
    # The reward files that something wrote again after the tests had ended.
    rewritten: Sequence[str] = ()
    # The connections that the relay refused or could not make.
    relay_failures: Sequence[str] = ()
    # What the tests printed, after their other text logs, and whether a test runner's summary is in that.
    output: str = ""
    has_summary: bool = False
    flags: Sequence[tuple[FlagKind, str]] = ()
    install_cache: InstallCacheUse | None = None

    def flagged(self, kind: FlagKind, detail: str) -> "Grading":
        return replace(self, flags=[*self.flags, (kind, detail)])

    @property
    def reports(self) -> set[str]:
        """The test runner's reports, such as JUnit's."""
        ours = ("reward.json", "details.json")
        return {name for name in self.owners if name.endswith((".xml", ".json")) and name not in ours}


def read_output(folder: Path, names: Sequence[str]) -> str:
    """The text logs among these files, and last the tests' own output."""
    logs = [name for name in names if name.endswith((".txt", ".log", ".out")) and name != "reward.txt"]
    texts = []
    for path in (folder / name for name in [*logs[:MOST_LOGS], OUTPUT]):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(MOST_BYTES // 2)
                file.seek(max(len(start), file.seek(0, 2) - MOST_BYTES // 2))
                texts.append((start + file.read()).decode(errors="replace"))
    return without_colour("\n".join(texts))
