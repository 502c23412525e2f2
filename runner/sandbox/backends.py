"""The table of back ends, and choosing one. A new back end is a `Plugin` and a line here."""

import os

from runner.sandbox.docker.plugin import DockerPlugin
from runner.sandbox.native.plugin import NativePlugin
from runner.sandbox.plugin import Plugin
from runner.sandbox.protocol import Backend, BackendOptions, UnknownBackend

# The default is the last that is usable here, or else the first.
PLUGINS: dict[str, Plugin] = {
    "native": NativePlugin(),
    "docker": DockerPlugin(),
}
NAMES = tuple(PLUGINS)


def choose_backend(name: str | None = None) -> str:
    """`name`, else RUNNER_BACKEND, else the default."""
    name = (name or os.environ.get("RUNNER_BACKEND", "")).strip().lower()
    if name in PLUGINS:
        return name
    if name:
        raise UnknownBackend(f"There is no back end {name!r}.")
    return next((name for name in reversed(NAMES) if PLUGINS[name].is_usable()), NAMES[0])


def choose_plugin(name: str | None = None) -> Plugin:
    return PLUGINS[choose_backend(name)]


def open_backend(name: str | None = None, options: BackendOptions | None = None) -> Backend:
    """Open the chosen back end. Raises MachineError where this machine cannot run it."""
    return choose_plugin(name).open(options or BackendOptions())
