"""Giving the host's proxy, index and certificate settings to each RUN, so that no image keeps them.

A shell applies them and then becomes the command. Their files go in /dev/shm, which is no part of a layer.
"""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, field

from runner.sandbox.docker.containers.execution import LONGEST_VARIABLE
from runner.sandbox.image.host_settings import HostSettings
from runner.sandbox.protocol import BuildError

SECRET = "runner-host"
# The classic builder has no mounts. But it hands these arguments to every RUN undeclared, and leaves them
# out of its history and its cache keys, so the script travels in them.
_PROXY_ARGUMENTS = ("FTP_PROXY", "ftp_proxy", "NO_PROXY", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY")


@dataclass(frozen=True)
class RunWrapper:
    """What goes before each RUN's command, and what that needs."""

    prefix: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    build_args: dict[str, str] = field(default_factory=dict)


def settings_script(settings: HostSettings) -> str:
    def moved(text: str) -> str:
        for path in settings.files:
            text = text.replace(path, f"/dev/shm/{path.rpartition('/')[2]}")
        return shlex.quote(text)

    lines = [f"printf %s {moved(data.decode())} >{moved(path)}" for path, data in settings.files.items()]
    lines += [
        f'[ "${{{name}+set}}" ] || export {name}={moved(value)}' for name, value in settings.variables.items()
    ]
    return "\n".join(lines)


def through_secret(script: str) -> RunWrapper:
    """The wrapper for BuildKit, which is given the script as a secret."""
    if not script:
        return RunWrapper()
    target = f"/dev/{SECRET}"
    mount = f"--mount=type=secret,id={SECRET},target={target},mode=0444"
    return RunWrapper(shell_prefix(f". {target}"), (mount,))


def through_arguments(script: str, taken: Collection[str]) -> RunWrapper:
    """The wrapper for the classic builder. `taken` are the names that the Dockerfile or its bases set."""
    if not script:
        return RunWrapper()
    pieces = [script[at : at + LONGEST_VARIABLE] for at in range(0, len(script), LONGEST_VARIABLE)]
    names = [name for name in _PROXY_ARGUMENTS if name not in taken][: len(pieces)]
    if len(names) < len(pieces):
        raise BuildError(
            "The host's certificates are too many for the classic builder. Install Docker's buildx."
        )
    joined = "".join(f"${name}" for name in names)
    prefix = shell_prefix(f'eval "unset {" ".join(names)}; {joined}"')
    return RunWrapper(prefix, build_args=dict(zip(names, pieces, strict=True)))


def shell_prefix(setup: str) -> tuple[str, ...]:
    """What to put before a command, so that a shell runs `setup` and then becomes that command."""
    return ("/bin/sh", "-c", f'{setup}; exec "$@"', "sh")
