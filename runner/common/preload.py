"""Modules that a command will need later, imported while it has to wait for something anyway."""

import importlib

_wanted: list[tuple[str, ...]] = []


def want(*modules: str) -> None:
    """Name modules to import in one wait, after those of earlier calls have had theirs."""
    _wanted.append(modules)


def use_the_wait() -> None:
    """Import the next of the wanted modules now."""
    for module in _wanted.pop(0) if _wanted else ():
        importlib.import_module(module)
