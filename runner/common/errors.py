"""Failures that we expect. Each message names the cause and the fix, and is shown with no traceback."""


class RunnerError(Exception):
    """The base of every expected failure."""

    exit_code = 1


class RunnerWarning(UserWarning):
    """Something that the user should know, raised with `warnings.warn`. A command prints it as one line."""


class InputError(RunnerError):
    """An option or a user's file is wrong."""

    exit_code = 2


class MachineError(RunnerError):
    """This machine cannot do what was asked."""

    exit_code = 3


class Cancelled(RunnerError):
    """The work was stopped from outside before it finished."""

    exit_code = 130


class TaskFailure(RunnerError):
    """One of a task's own parts failed. The trial has no score."""

    retryable = False

    def __init__(self, kind: str, cause: str, output: str = "") -> None:
        super().__init__(f"{cause} Its last output:\n{output}" if output else cause)
        self.kind = kind


class AgentError(RunnerError):
    """The agent could not be run, through no act of its own: the trial is an error, not a zero."""
