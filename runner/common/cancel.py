"""Stopping work that runs on other threads, and cleaning up after it once."""

import atexit
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.common.errors import Cancelled


class Cancel:
    """A request to stop, made at most once. Code that blocks says, with `calling`, how to wake it."""

    def __init__(self) -> None:
        self.reason = ""
        self._requested = threading.Event()
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    @property
    def requested(self) -> bool:
        return self._requested.is_set()

    def request(self, reason: str) -> None:
        with self._lock:
            if self.requested:
                return
            self.reason = reason
            self._requested.set()
            callbacks = list(self._callbacks)
        for callback in callbacks:
            callback()

    def check(self) -> None:
        if self.requested:
            raise Cancelled(self.reason)

    def sleep(self, seconds: float) -> None:
        self._requested.wait(seconds)
        self.check()

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, which must not raise, if a stop is requested inside the block."""
        with self._lock:
            self.check()
            self._callbacks.append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)


class CloseOnce:
    """Runs a clean-up once, and makes every other caller wait until it has finished.

    Python's exit waits too, since the first caller may be a daemon thread.
    """

    def __init__(self, clean_up: Callable[[], object]) -> None:
        self._clean_up = clean_up
        self._lock = threading.Lock()
        self._done = False

    def __call__(self) -> None:
        with self._lock:
            if self._done:
                return
            atexit.register(self)
            try:
                self._clean_up()
                self._done = True
            finally:
                atexit.unregister(self)
