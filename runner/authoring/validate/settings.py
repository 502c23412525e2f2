"""What to check, and how. The command and the Python API each make one of these."""

from collections.abc import Iterable
from dataclasses import dataclass

from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.job.settings import JobSettings

CHECKS = ("oracle", "nop", "traps", "cheats", "seeds", "regrade", "mutations")
# The last is listed only for a task that has a judge.
ALL_CHECKS = (*CHECKS, "judge")
# For a task that gives its agent no deadline, so that a solution that hangs is a failure.
FALLBACK_AGENT_TIMEOUT = 600
# A task is judged as it is, with none of the corrections that would hide its faults here and not elsewhere.
TRIAL_SETTINGS = {
    "fallback_agent_timeout": FALLBACK_AGENT_TIMEOUT,
    "tampering": "report",
    "blame_verifier": True,
}


@dataclass(frozen=True)
class ValidationSettings:
    # The paths, the seeds, the back end and how trials run. Its agents are not used.
    job: JobSettings
    checks: tuple[str, ...] = ALL_CHECKS
    strict: bool = False
    changed_since: str | None = None
    record: bool = False

    def __post_init__(self) -> None:
        if not self.job.paths:
            raise InputError("No task was named. Give a bundle, or a folder of bundles.")
        trial = self.job.trial
        changes = {
            "--only or --skip": self.checks != ALL_CHECKS,
            "--seeds": self.job.seeds,
            "--verifier-mode": trial.verifier_mode,
            "--reward-key": trial.reward_key,
            "--timeout-multiplier": trial.timeout_multiplier != 1,
        }
        if self.record and (given := [flag for flag, value in changes.items() if value]):
            raise InputError(
                f"--record stores a full validation of the task as it stands. Leave out {', '.join(given)}."
            )

    def checks_for(self, task: Task | None) -> tuple[str, ...]:
        judged = task is not None and task.record.judge is not None
        return tuple(name for name in self.checks if judged or name != "judge") or self.checks


def chosen_checks(only: Iterable[str], skip: Iterable[str]) -> tuple[str, ...]:
    """Each value is a name, or several joined by commas."""
    wanted, unwanted = _names(only, "--only") or ALL_CHECKS, _names(skip, "--skip")
    if chosen := tuple(name for name in ALL_CHECKS if name in wanted and name not in unwanted):
        return chosen
    raise InputError("--only and --skip leave no check to run.")


def _names(values: Iterable[str], flag: str) -> list[str]:
    names = [name.strip().lower() for value in values for name in value.split(",")]
    for name in names:
        if name not in ALL_CHECKS:
            raise InputError(
                f"{flag} has {name!r}, which is no check. The checks are: {', '.join(ALL_CHECKS)}."
            )
    return names
