"""A native sandbox that another tool starts and stops, from its own event loop."""

import atexit
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import anyio

from runner.common.errors import Cancelled
from runner.environment.network import NetworkAccess
from runner.sandbox.archive import Member
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import Backend, Sandbox, SandboxSpec

T = TypeVar("T")
_opening = threading.Lock()


def native_backend() -> Backend:
    """The one that this process shares. It closes at exit, since no tool tells us when its job is over."""
    with _opening:
        return _open()


@cache
def _open() -> Backend:
    backend = open_backend("native")
    atexit.register(backend.close)
    return backend


async def off_the_loop(work: Callable[[], T]) -> T:
    """Run blocking work on a thread, however many already run. Cancelling leaves the thread behind."""
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


class HostedSandbox:
    """Starts one sandbox and ends it. The end may come first, when the tool gives up on a slow start."""

    def __init__(self, access: NetworkAccess) -> None:
        self.access = access
        self._lock = threading.Lock()
        self._sandbox: Sandbox | None = None
        self._ended = False

    def start(self, spec: SandboxSpec, files: Sequence[Member] = ()) -> Sandbox:
        """Start it with its entrypoint, on the network that `access` gives."""
        access = self.access
        spec = replace(
            spec,
            network=access.network,
            env={**access.env(), **spec.env},
            ports=access.ports,
            service_proxy=access.service_proxy,
            run_entrypoint=True,
        )
        sandbox = native_backend().start(spec, [*access.files, *files])
        with self._lock:
            if not self._ended:
                self._sandbox = sandbox
                return sandbox
        sandbox.end()
        raise Cancelled("The sandbox was stopped while it started.")

    def end(self) -> None:
        with self._lock:
            self._ended = True
        self.access.close()
        if self._sandbox:
            self._sandbox.end()
