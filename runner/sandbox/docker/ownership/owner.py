"""Whose containers are whose. A runner labels all it makes, and holds a lock for as long as it lives."""

import fcntl
import itertools
import os
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from runner.common import paths
from runner.common.errors import MachineError

OWNER = "runner.owner"
HOST = "runner.host"
LOCK = "runner.lock"
# On containers that stop when their input closes, and so run only while their runner lives.
TETHERED = "runner.tethered"
# On the images that builds make. They are a cache, and belong to no one run.
BUILT = "runner.built"


def lock_folder() -> Path:
    return paths.home() / "docker" / "owners"


class Owner:
    def __init__(self) -> None:
        self.id = uuid.uuid4().hex[:12]
        self._numbers = itertools.count(1)
        self._path = lock_folder() / self.id
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("w")
            fcntl.flock(self._file, fcntl.LOCK_EX)
        except OSError as error:
            raise MachineError(
                f"{self._path.parent} cannot be written: {error.strerror}. Set RUNNER_HOME elsewhere."
            ) from None
        self.labels = {OWNER: self.id, HOST: socket.gethostname(), LOCK: str(self._path)}

    def new_name(self) -> str:
        """Named before it is made, a container can be removed even if the answer never came."""
        return f"runner-{self.id}-{next(self._numbers)}"

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


def may_be_alive(labels: Mapping[str, str]) -> bool:
    """False only if the runner that set these labels was on this machine, and its lock is free."""
    if labels.get(HOST) != socket.gethostname() or not labels.get(LOCK):
        return True
    return _is_held(Path(labels[LOCK]))


def _is_held(lock: Path) -> bool:
    try:
        descriptor = os.open(lock, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False


def any_alive() -> bool:
    """Whether a runner with this RUNNER_HOME has the engine open."""
    return any(map(_is_held, lock_folder().glob("*")))


def forget_dead() -> None:
    """Delete the locks of runners that died. A new one is free for a moment, so only old ones go."""
    for path in lock_folder().glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > 60 and not _is_held(path):
                path.unlink()
