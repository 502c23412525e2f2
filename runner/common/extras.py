"""Saying how to install an optional part."""

import importlib.util
import sys

from runner.common.errors import InputError


def require_harbor() -> None:
    if importlib.util.find_spec("harbor"):
        return
    install = "pip install 'task-bundle-runner[harbor]'"
    if sys.version_info < (3, 12):
        raise InputError(
            f"Harbor needs Python 3.12 or later, and this is 3.{sys.version_info.minor}. "
            f"In an environment with a newer one, run: {install}"
        )
    raise InputError(f"Harbor is not installed. Install it with: {install}")
