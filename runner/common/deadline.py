"""Waiting for work that may never end, no longer than a deadline or a cancellation allows."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

from runner.common.background import in_background
from runner.common.cancel import Cancel

T = TypeVar("T")


class OutOfTime(Exception):
    """The deadline passed."""


@dataclass(frozen=True)
class Deadline:
    """When to stop waiting. Its methods raise `OutOfTime` or `Cancelled` once that has come."""

    # On the clock of `time.monotonic`.
    at: float | None = None
    cancel: Cancel = field(default_factory=Cancel)

    @property
    def seconds_left(self) -> float | None:
        if self.at is None:
            return None
        return min(max(0.0, self.at - time.monotonic()), threading.TIMEOUT_MAX)

    def check(self) -> None:
        self.cancel.check()
        if self.seconds_left == 0:
            raise OutOfTime

    def wait(self, future: Future[T]) -> T:
        """The future's result. If we give up on it, it is cancelled."""
        woken = threading.Event()
        future.add_done_callback(lambda _: woken.set())
        try:
            with self.cancel.calling(woken.set):
                woken.wait(self.seconds_left)
            self.cancel.check()
            if not future.done():
                raise OutOfTime
            return future.result()
        finally:
            future.cancel()

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on a thread of its own, which is left behind if we give up on it."""
        self.check()
        return self.wait(in_background(work))
