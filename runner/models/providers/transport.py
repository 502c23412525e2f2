"""The one event loop, and the HTTP clients, that all providers in a process share.

Callers are plain threads. Requests run on a background event loop, because cancelling a task closes its
connection, which stops the server generating; a thread blocked on a socket cannot be made to do so.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx2

from runner.models.providers.base import LONGEST_REQUEST

T = TypeVar("T")
# The SDKs insist on a key, and would go looking for one of the user's if given none.
NO_KEY = "none"

_answers: ContextVar[list[httpx2.Response]] = ContextVar("answers")
_lock = threading.Lock()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the shared loop. Cancelling the future cancels it."""
    with _lock:
        loop = _event_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


def http_client(kind: Callable[..., httpx2.AsyncClient]) -> httpx2.AsyncClient:
    """The shared client of an SDK's own kind. It holds no key or address."""
    with _lock:
        return _http_client(kind, os.getpid())


def record_answers() -> list[httpx2.Response]:
    """A list that collects the current task's HTTP answers, since an SDK drops what it cannot parse."""
    _answers.set([])
    return _answers.get()


# Both are kept by process id, since a forked child has no use of its parent's.
@functools.cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="model-requests", daemon=True).start()
    return loop


@functools.cache
def _http_client(kind: Callable[..., httpx2.AsyncClient], process: int) -> httpx2.AsyncClient:
    return kind(
        timeout=httpx2.Timeout(LONGEST_REQUEST, connect=10.0),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
        # A redirect would carry the key to a host that the user never named.
        follow_redirects=False,
        event_hooks={"response": [_record]},
    )


async def _record(answer: httpx2.Response) -> None:
    await answer.aread()
    _answers.get().append(answer)
