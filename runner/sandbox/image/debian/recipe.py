"""What the stand-in is made from."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from runner.sandbox.protocol import Sandbox

# Starts a sandbox with no network on a root file system given as a tar, and cleans up after it.
Boot = Callable[[Path], AbstractContextManager[Sandbox]]


@dataclass(frozen=True)
class Recipe:
    """docker/stand-in.toml, and the script that goes with it."""

    covers: list[str]
    suite: str
    fingerprints: list[str]
    rounds: list[list[str]]
    merged: list[str]
    owners: dict[str, list[int]]
    # The image's variables. It has no other configuration.
    env: dict[str, str]
    script: str
    # Changes when the recipe does.
    key: str
