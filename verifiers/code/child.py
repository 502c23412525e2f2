"""The start of each process that runs the agent's code. It gives up its rights before any of that code runs.

Then it becomes a program, or answers the tests' requests about a module, a line of JSON for each.
Nothing that it says from then on is trusted.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import operator
import os
import resource
import runpy
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

PR_SET_NO_NEW_PRIVS = 38
NOGROUP = 65534
FIRST_USER, USERS = 61000, 4000


def user_of(pid: int) -> int:
    """Each process has a user of its own, by which all that it starts can be found and ended."""
    return FIRST_USER + pid % USERS


def confine(memory_mb: int, change_user: bool) -> None:
    # If the whole container runs out of memory, this goes before the tests do.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20, memory_mb << 20))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # An agent that was root may have left a set-uid program.
    if ctypes.CDLL(None).prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError("The kernel refuses no_new_privs.")
    if change_user:
        os.umask(0o002)
        os.setgroups([])
        os.setgid(NOGROUP)
        os.setuid(user_of(os.getpid()))


def _call(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    if not isinstance(result, Awaitable):
        return result

    async def wait() -> Any:
        return await result

    return importlib.import_module("asyncio").run(wait())


OPERATIONS: dict[str, Callable[..., Any]] = {
    "import": importlib.import_module,
    "call": _call,
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "delitem": operator.delitem,
    "len": len,
    "bool": bool,
    "str": str,
    "iter": iter,
    # A list of one item, or of none at the end.
    "next": lambda iterator: [item for _, item in zip(range(1), iterator)],  # noqa: B905
}


class Server:
    """Does what the tests ask. An object that is not plain data stays here, and they get its number."""

    def __init__(self, plain: dict[str, Any]) -> None:
        self._plain = plain
        self._objects: dict[int, object] = {}

    def _encode(self, value: object) -> Any:
        return self._plain["encode"](value, self._refer)

    def _refer(self, value: object) -> Any:
        if isinstance(value, type) and issubclass(value, Exception):
            bases = [self._refer(base) for base in value.__bases__ if issubclass(base, Exception)]
            return ["exception type", [value.__module__, value.__qualname__, bases]]
        self._objects[id(value)] = value
        return ["object", [id(value), type(value).__name__]]

    def answer(self, operation: str, sent: Any) -> dict[str, Any]:
        operands = self._plain["decode"](sent, lambda tag, number: self._objects[number])
        given = self._encode(operands[1:])
        try:
            reply = {"value": self._encode(OPERATIONS[operation](*operands))}
        except MemoryError:
            return {"failed": "ran out of memory"}
        except Exception as error:
            parts = [type(error), error.args, str(error), vars(error), traceback.format_exc(-8)]
            reply = {"raised": self._encode(parts)}
        if operation == "call" and (arguments := self._encode(operands[1:])) != given:
            reply["arguments"] = arguments
        return reply


def main() -> None:
    settings = json.loads(sys.argv.pop())
    # Read now, since /tests is closed to the user that this becomes.
    plain = runpy.run_path(os.path.join(os.path.dirname(__file__), "plain.py"))
    confine(settings["memory_mb"], settings["change_user"])
    replies = open(settings["replies"], "w")  # noqa: SIM115
    print("ready", file=replies, flush=True)
    if argv := settings["argv"]:
        replies.close()
        try:
            os.execvp(argv[0], argv)
        except OSError as error:
            print(f"{argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
            os._exit(127)
    requests = open(os.dup(0))  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path.insert(0, os.getcwd())
    server = Server(plain)
    for line in requests:
        print(json.dumps(server.answer(*json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
