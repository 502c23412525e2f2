"""What a validation came to. The attributes that share a name with a key of the JSON are public."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from runner.common.errors import RunnerError

if TYPE_CHECKING:
    import pandas

Status = Literal["passed", "failed", "warning", "skipped"]
# With a verifier that is wrong everywhere, the first few problems say all there is to say.
MOST_DESCRIBED = 5


@dataclass(frozen=True)
class Problem:
    """One thing that a check saw and should not have."""

    status: Literal["failed", "warning"]
    message: str
    seed: int | None = None
    # What the verifier and the runner said about the trial.
    reasons: tuple[str, ...] = ()
    # Each of its lines is printed once in a check, however many problems share it.
    fix: str = ""
    dir: Path | None = None
    # A shell command that shows it again.
    repeat: str = ""

    def lines(self) -> list[str]:
        labelled = {"Fix": self.fix, "Trial": self.dir, "Repeat": self.repeat}
        more = [*self.reasons, *(f"{label}: {value}" for label, value in labelled.items() if value)]
        return [self.message, *("  " + line.replace("\n", "\n    ") for line in more)]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "reasons": list(self.reasons), "dir": self.dir and str(self.dir)}


def on_seed(seed: int | None, message: str) -> str:
    return message[0].upper() + message[1:] if seed is None else f"On seed {seed}, {message}"


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    # One line, with no path of this machine in it: it goes into reviews.json.
    summary: str
    # Failures first.
    problems: tuple[Problem, ...] = ()
    # How it went on each seed on which it ran.
    by_seed: Mapping[int | None, Status] = field(default_factory=dict)
    # How many of the problems `detail` gives.
    described: int = MOST_DESCRIBED

    @property
    def detail(self) -> str:
        lines, advised = list[str](), set[str]()
        for problem in self.problems[: self.described]:
            advice = problem.fix.splitlines()
            new = [line for line in advice if line not in advised]
            above = [] if new == advice else ["As above, and:" if new else "As above."]
            lines += replace(problem, fix="\n".join([*above, *new])).lines()
            advised.update(advice)
        if more := len(self.problems[self.described :]):
            lines.append(f"And {more:,} more, which --json lists.")
        return "\n".join(lines) or self.summary

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            "detail": self.detail,
            "problems": [problem.to_json() for problem in self.problems],
        }


def concluded(name: str, seeds: Iterable[int | None], problems: Iterable[Problem], summary: str) -> Check:
    """The check that saw these problems on these seeds. `summary` says what was shown, if there were none."""
    found = tuple(sorted(problems, key=lambda problem: problem.status != "failed"))

    def worst(among: Iterable[Problem]) -> Status:
        return next((problem.status for problem in among), "passed")

    by_seed = {seed: worst(problem for problem in found if problem.seed == seed) for seed in seeds}
    more = f" (And {len(found) - 1:,} more.)" if found[1:] else ""
    return Check(name, worst(found), found[0].message + more if found else summary, found, by_seed)


def skipped(name: str, reason: str) -> Check:
    return Check(name, "skipped", reason)


@dataclass(frozen=True)
class TaskValidation:
    task: str
    path: Path
    checks: tuple[Check, ...]
    seeds: tuple[int, ...] = ()
    # The least that each trap lost on any seed.
    trap_losses: Mapping[str, float] = field(default_factory=dict)
    strict: bool = False
    # Why there is no verdict to record: the bundle does not load, or this machine did not run it.
    error: RunnerError | None = None

    @property
    def ok(self) -> bool:
        bad = ("failed", "warning") if self.strict else ("failed",)
        return not any(check.status in bad for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "path": str(self.path),
            "ok": self.ok,
            "seeds": list(self.seeds),
            "trap_losses": dict(self.trap_losses),
            "checks": [check.to_json() for check in self.checks],
        }


@dataclass(frozen=True)
class Validation:
    tasks: tuple[TaskValidation, ...]
    # The folder of its trials, unless nothing was run.
    dir: Path | None = None

    @property
    def ok(self) -> bool:
        return all(task.ok for task in self.tasks)

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        tasks = [task.to_json() for task in self.tasks]
        return {"ok": self.ok, "dir": self.dir and str(self.dir), "tasks": tasks}

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each check of each task."""
        import pandas

        rows = [(task.task, one.name, one.status, one.detail) for task in self.tasks for one in task.checks]
        return pandas.DataFrame(rows, columns=["task", "check", "status", "detail"], dtype="string")
