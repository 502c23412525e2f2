"""Choosing a back end. Each is imported only when it is used: the native one needs Linux."""

import os

from runner.common.errors import InputError
from runner.sandbox.protocol import Backend, BackendOptions

NAMES = ("native", "docker")


def choose_backend(name: str | None = None) -> str:
    """`name`, else RUNNER_BACKEND, else Docker where an engine answers, else native."""
    name = (name or os.environ.get("RUNNER_BACKEND", "")).strip().lower()
    if name in NAMES:
        return name
    if name:
        raise InputError(f"There is no back end {name!r}. Set -e or RUNNER_BACKEND to native or docker.")
    from runner.sandbox.docker.engine.endpoint import engine_answers

    return "docker" if engine_answers() else "native"


def open_backend(name: str | None = None, options: BackendOptions | None = None) -> Backend:
    """Raises MachineError, with the fix, where this machine cannot run the back end."""
    options = options or BackendOptions()
    if choose_backend(name) == "docker":
        from runner.sandbox.docker.backend import DockerBackend

        return DockerBackend(options)
    from runner.sandbox.native.backend import NativeBackend

    return NativeBackend(options)
