"""Holding a container's processes still, for work that they could race."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.sandbox.docker.engine.client import Engine, Refused


@contextmanager
def frozen(engine: Engine, container: str) -> Iterator[None]:
    """Pause a container for the block, unless the engine refuses, as a rootless one on cgroup v1 does."""
    try:
        engine.call("POST", f"/containers/{container}/pause", "freeze a container")
        took = True
    except Refused:
        took = False
    try:
        yield
    finally:
        if took:
            thaw(engine, container)


def thaw(engine: Engine, container: str) -> None:
    # If a health check was just starting, the engine answers only once that has timed out.
    with suppress(Refused):
        engine.call("POST", f"/containers/{container}/unpause", "thaw a container", slow=True)
