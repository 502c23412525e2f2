"""What a user can do about a sandbox's error, in this tool's flags, commands and task.toml keys.

`runner.sandbox` knows none of those. It says what happened, with a type, and the fix is added here.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.common.errors import RunnerError
from runner.sandbox import protocol
from runner.sandbox.backends import NAMES

_ADVICE: dict[type[BaseException], str] = {
    protocol.BadReplacement: "Correct --replace-image.",
    protocol.BasesShared: "--all is for -e native.",
    protocol.BuildNeedsDocker: "Or use -e docker with BuildKit.",
    protocol.BuildTimeout: "To wait longer, raise build_timeout_sec in task.toml.",
    protocol.ComposeUnavailable: "Use -e docker, with Docker's compose plug-in installed.",
    protocol.NeedsDocker: "To use Docker instead, pass -e docker.",
    protocol.NoEngine: "On Linux, -e native needs no engine.",
    protocol.PrivilegesRefused: "If you trust the task with that, pass --allow-privileged.",
    protocol.UnknownBackend: f"Set -e or RUNNER_BACKEND to {' or '.join(NAMES)}.",
}


def explain(error: BaseException) -> str:
    """The error's message, with the advice for it and for each earlier error that it quotes."""
    text = str(error)
    cause: BaseException | None = error
    while cause:
        if (advice := _advice(cause)) and advice not in text:
            text = text.replace(str(cause), f"{cause} {advice}", 1)
        cause = cause.__cause__ or cause.__context__
    return text


@contextmanager
def advising() -> Iterator[None]:
    """Put the advice into the message of an error that leaves the block, for callers in Python."""
    try:
        yield
    except RunnerError as error:
        if (text := explain(error)) != str(error):
            error.args = (text,)
        raise


def _advice(error: BaseException) -> str:
    if isinstance(error, protocol.ImageUnavailable):
        return (
            "Load it with `runner image load FILE`, or use another with "
            f"--replace-image {error.reference}=TO, "
            "where TO is an image or stand-in (Debian 12 with Python 3.11)."
        )
    if isinstance(error, protocol.SandboxError) and error.engine_disk_full:
        return "Its disk is full: try `runner clean` and `runner image prune`."
    return _ADVICE.get(type(error), "")
