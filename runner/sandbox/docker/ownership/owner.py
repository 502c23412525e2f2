"""The owner of an engine's objects: a process that labels all it makes, and holds a lock while it lives."""

import itertools
import os
import socket
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from runner.common import locks, paths
from runner.common.errors import MachineError

OWNER = "runner.owner"
HOST = "runner.host"
LOCK = "runner.lock"
# On containers that stop when their input closes, and so run only while their runner lives.
STOPS_WITH_OWNER = "runner.tethered"
# On the images that builds make. They are a cache, and belong to no one run.
BUILT = "runner.built"


def lock_folder() -> Path:
    return paths.home() / "docker" / "owners"


class Owner:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        try:
            lock_folder().mkdir(parents=True, exist_ok=True)
            while not self._lock_new_id():
                self._file.close()
        except OSError as error:
            raise MachineError(
                f"{lock_folder()} cannot be written: {error.strerror}. Set RUNNER_HOME elsewhere."
            ) from None
        self.labels = {OWNER: self.id, HOST: socket.gethostname(), LOCK: str(self._path)}

    def _lock_new_id(self) -> bool:
        """False if `forget_dead` got to the new file before it was locked."""
        self.id = uuid.uuid4().hex[:12]
        self._path = lock_folder() / self.id
        self._file = self._path.open("w")
        return locks.try_lock(self._file) and self._path.exists()

    def new_name(self) -> str:
        """A name for a container, by which it can be removed even if the engine never answered."""
        return f"runner-{self.id}-{next(self._numbers)}"

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


def may_be_alive(labels: Mapping[str, str], *, has_running_container: bool) -> bool:
    """False only if the owner that set these labels was on this machine, and its lock is free.

    A missing lock may be in another container's file system. Then it counts as alive if it has a running
    container of the kind that stops with its owner.
    """
    if labels.get(HOST) != socket.gethostname() or not labels.get(LOCK):
        return True
    return _is_held(Path(labels[LOCK])) or (has_running_container and not os.path.exists(labels[LOCK]))


def _is_held(lock: Path) -> bool:
    try:
        with _opened(lock) as file:
            return not locks.try_lock(file, shared=True)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def _opened(lock: Path) -> IO[bytes]:
    return open(os.open(lock, os.O_RDONLY | os.O_NONBLOCK), "rb")


def any_alive() -> bool:
    """Whether a runner with this RUNNER_HOME has the engine open."""
    return any(map(_is_held, lock_folder().glob("*")))


def forget_dead() -> None:
    """Delete the locks of owners that died."""
    for path in lock_folder().glob("*"):
        with suppress(OSError), _opened(path) as file:
            if locks.try_lock(file, shared=True):
                path.unlink()
