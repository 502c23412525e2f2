"""One way to stop work that runs on other threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.common.errors import Cancelled


class Cancel:
    """A switch that is thrown once. Code that blocks says, with `calling`, how to wake it."""

    def __init__(self) -> None:
        self.reason = ""
        self._thrown = threading.Event()
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    @property
    def requested(self) -> bool:
        return self._thrown.is_set()

    def request(self, reason: str) -> None:
        with self._lock:
            if self.requested:
                return
            self.reason = reason
            self._thrown.set()
            callbacks = list(self._callbacks)
        for callback in callbacks:
            callback()

    def check(self) -> None:
        if self.requested:
            raise Cancelled(self.reason)

    def sleep(self, seconds: float) -> None:
        self._thrown.wait(seconds)
        self.check()

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, which must not raise, if the switch is thrown inside the block."""
        with self._lock:
            self.check()
            self._callbacks.append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)
