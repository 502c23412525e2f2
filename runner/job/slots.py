"""Bounding a session's work in progress."""

import asyncio
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runner.common.errors import RunnerWarning

STALL_SECONDS = 10


class Slots:
    """A semaphore that warns, once, if something waits while no slot comes free."""

    def __init__(self, count: int) -> None:
        self._count, self._free = count, asyncio.Semaphore(count)
        self._waiting = 0
        self._alarm: asyncio.TimerHandle | None = None
        self._has_warned = False

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        self._waiting += 1
        if self._free.locked() and not self._alarm:
            self._reset_alarm()
        try:
            await self._free.acquire()
        finally:
            self._waiting -= 1
            self._reset_alarm()
        try:
            yield
        finally:
            self._free.release()

    def _reset_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        wanted = self._waiting and not self._has_warned
        self._alarm = asyncio.get_running_loop().call_later(STALL_SECONDS, self._warn) if wanted else None

    def _warn(self) -> None:
        self._has_warned = True
        warnings.warn(
            f"All {self._count} of the session's slots have been taken for {STALL_SECONDS} s, and "
            f"{self._waiting} more are wanted. A trial holds its slot while its agent waits, so trials that "
            "wait for one another need a higher concurrency. An episode holds none between calls.",
            RunnerWarning,
            stacklevel=1,
        )
