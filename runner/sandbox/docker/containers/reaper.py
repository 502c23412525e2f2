"""Ending some of a container's processes, with no help from its own programs, which may be the agent's."""

import time
from collections.abc import Iterable
from contextlib import suppress

from runner.sandbox.docker.containers import scripts
from runner.sandbox.docker.containers.execution import ProcessStart
from runner.sandbox.docker.containers.freezer import frozen, thaw
from runner.sandbox.docker.engine.client import Refused
from runner.sandbox.docker.engine.stream import Stream
from runner.sandbox.docker.ownership.resources import EngineResources


def reap(
    resources: EngineResources, container: str, clean_image: str, since: ProcessStart, spared: Iterable[int]
) -> bool:
    """Kill what started `since`, except in the `spared` sessions. Returns whether that was confirmed."""
    argv = [scripts.SHELL, "-c", scripts.REAPER, "sh", *map(str, since), " ".join(map(str, spared))]
    # Frozen, its processes can neither fork away from the reaper nor kill it.
    # Not every engine lets a second container join a frozen one.
    with suppress(Refused), frozen(resources.engine, container):
        return _run_reaper(resources, container, clean_image, argv)
    return _run_reaper(resources, container, clean_image, argv)


def _run_reaper(resources: EngineResources, container: str, image: str, argv: list[str]) -> bool:
    name, stream = resources.start_helper(image, argv, PidMode=f"container:{container}")
    try:
        if not _await_word(stream, b"signalled", resources.engine.timeout):
            return False
        thaw(resources.engine, container)
        return stream.write(b"\n") and _await_word(stream, b"confirmed", resources.engine.timeout)
    finally:
        stream.close()
        resources.remove_later(name)


def _await_word(stream: Stream, word: bytes, seconds: float) -> bool:
    deadline, heard = time.monotonic() + seconds, b""
    with suppress(TimeoutError):
        while word not in heard and (piece := stream.read(deadline)):
            heard += piece[1]
    return word in heard
