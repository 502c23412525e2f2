"""One maker for each cached thing, among all threads and processes."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.common import paths


@contextmanager
def exclusive(name: str, waiting: Callable[[], object]) -> Iterator[None]:
    """Hold the named lock. `waiting` is called often while another has it, and may raise to give up."""
    folder = paths.home() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting()
                time.sleep(0.05)
        yield


def forget(name: str) -> None:
    """Remove the file of a lock that nobody can be holding or waiting for."""
    (paths.home() / "locks" / name).unlink(missing_ok=True)
