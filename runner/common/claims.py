"""Folders that belong to one live runner. The kernel drops the claim however the runner dies."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from runner.common import locks

PREFIX = "runner-run-"


def _lock(folder: Path) -> int | None:
    """Open and lock a folder. None if someone else has it, or it has gone."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    with ExitStack() as unless_held:
        unless_held.callback(os.close, fd)
        if not (locks.try_lock(fd) and folder.exists()):
            return None
        unless_held.pop_all()
    return fd


class Claim:
    def __init__(self, parent: Path) -> None:
        """Make a new folder in `parent`."""
        fd = None
        while fd is None:  # A cleaner may take it between the two steps.
            self.folder = parent / f"{PREFIX}{os.urandom(6).hex()}"
            self.folder.mkdir()
            fd = _lock(self.folder)
        self._fd = fd

    def release(self) -> None:
        os.close(self._fd)


def abandoned(parent: Path) -> Iterator[Path]:
    """Each folder in `parent` whose runner is dead. It is held while the caller deals with it."""
    for folder in sorted(parent.glob(f"{PREFIX}*")):
        if (fd := _lock(folder)) is not None:
            try:
                yield folder
            finally:
                os.close(fd)
