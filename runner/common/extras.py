"""Saying how to install an optional part."""

import importlib.util
import sys

from runner.common.errors import InputError


def require_harbor() -> None:
    if importlib.util.find_spec("harbor"):
        return
    if sys.version_info < (3, 12):
        raise InputError(
            f"Harbor needs Python 3.12 or later, and this is 3.{sys.version_info.minor}. "
            "With a newer one, run this in a clone of runner: pip install '.[harbor]'"
        )
    raise InputError("Harbor is not installed. Install it with: pip install 'task-bundle-runner[harbor]'")
