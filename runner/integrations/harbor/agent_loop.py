"""An event loop for one trial's agent, whose clients and tasks must last from its set-up to its last step."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress

from runner.common.background import in_background

POLL_SECONDS = 0.1
# For a cancelled coroutine's `finally` blocks, in which agents save their trajectories.
UNWIND_SECONDS = 10


class AgentLoop:
    """Runs on a thread of its own, so an agent that blocks holds up no other trial."""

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

    def wait(self, give_up: Callable[[], object]) -> bool:
        """Whether it ended before `give_up` said so."""
        while not self._done.wait(POLL_SECONDS):
            if give_up():
                return False
        return True

    def cancel(self) -> None:
        self._future.cancel()
        self._done.wait(UNWIND_SECONDS)
