"""A clean-up that several owners share."""

import threading
from collections.abc import Callable
from typing import Self


class Shared:
    """Runs `clean_up` when its maker and everyone who called `hold` have released it."""

    def __init__(self, clean_up: Callable[[], object]) -> None:
        self._clean_up, self._holders, self._lock = clean_up, 1, threading.Lock()

    def hold(self) -> Self:
        with self._lock:
            self._holders += 1
        return self

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders:
                return
        self._clean_up()
