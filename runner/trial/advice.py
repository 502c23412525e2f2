"""What a user can do about a sandbox's error, in this tool's flags, commands and task.toml keys.

`runner.sandbox` knows none of those. It says what happened, with a type, and the fix is added here.
"""

from runner.sandbox import protocol

_ADVICE: dict[type[BaseException], str] = {
    protocol.ComposeUnavailable: "Use -e docker, with Docker's compose plug-in installed.",
}


def explain(error: BaseException) -> str:
    """The error's message, with the advice for it and for each earlier error that it quotes."""
    text = str(error)
    cause: BaseException | None = error
    while cause:
        if (advice := _ADVICE.get(type(cause))) and advice not in text:
            text = text.replace(str(cause), f"{cause} {advice}", 1)
        cause = cause.__cause__ or cause.__context__
    return text
