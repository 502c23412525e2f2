"""Event loops for agents, whose clients and tasks must last from the set-up to the last step."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache

from runner.common.background import in_background
from runner.common.deadline import Deadline

POLL_SECONDS = 0.1
# For a cancelled coroutine's `finally` blocks, in which agents save their trajectories.
UNWIND_SECONDS = 10
_lock = threading.Lock()


class LoopThread:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._closed = asyncio.Event()

        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._closed.wait()

        in_background(lambda: asyncio.run(serve()))
        self._loop = started.result()

    def start(self, work: Callable[[], Awaitable[object]]) -> "AgentCall":
        return AgentCall(work, self._loop)

    def close(self) -> None:
        """Cancel whatever still runs, without waiting for it."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._closed.set)


def shared_loop() -> LoopThread:
    """The process's one loop, which is what Harbor's own agents and LiteLLM are written for."""
    with _lock:
        return _shared_loop()


_shared_loop = cache(LoopThread)


def own_loop() -> LoopThread:
    """A loop for one trial, so that a user's class which blocks uses up no other trial's time."""
    logging.getLogger("LiteLLM").addFilter(_not_from_its_worker)
    return LoopThread()


def _not_from_its_worker(record: logging.LogRecord) -> bool:
    """The worker that runs LiteLLM's logging callbacks complains each time that another loop calls."""
    return record.module != "logging_worker"


class AgentCall:
    """One of the agent's coroutines. What it raises is kept in `error`."""

    def __init__(self, work: Callable[[], Awaitable[object]], loop: asyncio.AbstractEventLoop) -> None:
        self.error: BaseException | None = None
        self._done = threading.Event()
        self._future = asyncio.run_coroutine_threadsafe(self._run(work), loop)

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except BaseException as error:
            self.error = error
        finally:
            self._done.set()

    def wait(self, deadline: Deadline, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Whether it ended before the deadline or a cancellation, and before `give_up` said so."""
        while not self._done.wait(POLL_SECONDS):
            if deadline.cancel.requested or deadline.seconds_left == 0 or give_up():
                return False
        return True

    def cancel(self) -> None:
        self._future.cancel()
        self._done.wait(UNWIND_SECONDS)
