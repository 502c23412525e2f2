"""Choosing a back end, and opening it."""

import os
import pkgutil

from runner.sandbox import BACKENDS
from runner.sandbox.plugin import Plugin
from runner.sandbox.protocol import Backend, BackendOptions, UnknownBackend

PLUGINS: dict[str, Plugin] = {name: pkgutil.resolve_name(where)() for name, where in BACKENDS.items()}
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
