"""Whose fault it is when the engine's runtime cannot start a command.

The engine reports every such failure alike: as a command that printed the reason and exited with about 126.
"""

import math
import re
from typing import Any

from runner.sandbox.docker.engine.client import Engine

NO_SUCH_USER = ("unable to find user", "unable to find group")
# How runc, crun and the engines say that the command, or the container's own files, are to blame.
_CONTAINERS_FAULT = re.compile(
    "|".join(
        [
            *NO_SUCH_USER,
            r"unable to setup user|setup user:|/etc/(passwd|group)|uids and gids must be in range",
            r"process( caused)?:? \"?exec: |executable file `|open executable|too many links",
            r"chdir to |current working directory|environment variable",
        ]
    )
)
# The runtime's own threads and memory count towards the container's limits while it starts a command.
_NEEDED_PROCESSES, _NEEDED_BYTES = 16, 16 << 20


def never_ran(engine: Engine, state: dict[str, Any], said: str) -> bool:
    """Whether an ended command never started, by the engine's `state` and how its output began."""
    if engine.is_podman:
        # It forgets the pid of every command that ends.
        return said.startswith("Error: ") and "OCI runtime" in said
    return not state.get("Pid")


def is_containers_fault(engine: Engine, container: str, reason: str) -> bool:
    return bool(_CONTAINERS_FAULT.search(reason)) or _is_at_a_limit(engine, container)


def _is_at_a_limit(engine: Engine, container: str) -> bool:
    params = {"stream": 0, "one-shot": 1}
    usage = engine.call("GET", f"/containers/{container}/stats", "measure a container", params=params) or {}
    pids, memory = usage.get("pids_stats") or {}, usage.get("memory_stats") or {}
    # The kernel would make room by dropping cached files.
    cached = sum((memory.get("stats") or {}).get(kind, 0) for kind in ("active_file", "inactive_file"))
    spare_processes = (pids.get("limit") or math.inf) - pids.get("current", 0)
    spare_bytes = (memory.get("limit") or math.inf) - memory.get("usage", 0) + cached
    return bool(spare_processes < _NEEDED_PROCESSES or spare_bytes < _NEEDED_BYTES)
