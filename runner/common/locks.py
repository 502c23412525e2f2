"""File locks among threads and processes. The kernel frees one when its file closes or its holder dies."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from runner.common import paths

# An open file or folder.
Lockable = int | IO[Any]


def share(file: Lockable) -> None:
    """Take a shared lock, waiting for an exclusive holder."""
    fcntl.flock(file, fcntl.LOCK_SH)


def try_lock(file: Lockable, *, shared: bool = False) -> bool:
    """Take the lock without waiting. False if another holder is in the way."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def exclusive(name: str, waiting: Callable[[], object]) -> Iterator[None]:
    """Hold the named lock. `waiting` is called often while another has it, and may raise to give up."""
    folder = paths.home() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a") as file:
        while not try_lock(file):
            waiting()
            time.sleep(0.05)
        yield


def forget(name: str) -> None:
    """Remove the file of a lock that nobody can be holding or waiting for."""
    (paths.home() / "locks" / name).unlink(missing_ok=True)
