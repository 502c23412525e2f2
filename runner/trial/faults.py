"""Turning the exception that ended a trial into the `Fault` in its result."""

import traceback

from runner.bundle.task import Step
from runner.common.errors import MachineError, RunnerError, TaskFailure
from runner.environment.scope import Scope
from runner.models.failures import ProviderDown
from runner.records.trial import Fault
from runner.sandbox.protocol import BuildError, SandboxError, SandboxWrecked
from runner.trial.advice import explain


def fault_of(error: Exception, scope: Scope, step: Step | None) -> Fault:
    """A bug of our own also has its traceback written to the trial's log."""
    cause = explain(error)
    if not isinstance(error, RunnerError | OSError):
        cause = f"runner itself failed with {error!r}. The traceback is in trial.log."
        scope.log("".join(traceback.format_exception(error)))
    return Fault(
        phase=scope.phase,
        step=step and step.name,
        cause=cause.encode(errors="backslashreplace").decode(),
        kind=_kind(error),
        retryable=error.retryable
        if isinstance(error, TaskFailure)
        else isinstance(error, SandboxError | ProviderDown | MachineError | OSError),
    )


def _kind(error: Exception) -> str:
    """The name under which reports group an error, which must not depend on the back end."""
    if isinstance(error, TaskFailure):
        return error.kind
    families = (BuildError, SandboxWrecked, SandboxError, ProviderDown, MachineError)
    return next((one for one in families if isinstance(error, one)), type(error)).__name__
