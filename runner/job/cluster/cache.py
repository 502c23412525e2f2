"""Where a node keeps the tasks and agents that drivers have sent it."""

import shutil
from pathlib import Path

from runner.common import paths
from runner.common.claims import PREFIX, abandoned


def folder() -> Path:
    return paths.home() / "cluster"


def prune() -> bool:
    """Remove them all, since drivers send again what is missing. False if a live worker may need them."""
    for dead in abandoned(folder()):
        shutil.rmtree(dead, ignore_errors=True)
    kept = list(folder().glob("*"))
    if any(each.name.startswith(PREFIX) for each in kept):
        return False
    for each in kept:
        shutil.rmtree(each, ignore_errors=True)
    return True
