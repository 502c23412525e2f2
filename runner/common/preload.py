"""Modules that a command will need later, imported while it has to wait for something anyway."""

import importlib

_wanted: list[str] = []


def want(*modules: str) -> None:
    """Name modules for `use_the_wait` to import."""
    _wanted.extend(modules)


def use_the_wait() -> None:
    """Import the wanted modules now."""
    for module in _wanted:
        importlib.import_module(module)
