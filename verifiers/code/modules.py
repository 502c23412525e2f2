"""Using a Python module of the agent's as if it were imported, while it runs in another process."""

from __future__ import annotations

import atexit
import contextlib
import json
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import plain
from .process import MEMORY_MB, SECONDS, CodeFailed, Process, make_readable

# Raised in a test, these would skip it or end one of its loops as if all were well.
NEVER_RAISED = ("StopIteration", "StopAsyncIteration", "SkipTest", "_ShouldStop")
# Modules whose exceptions cross as themselves, if the tests have imported them.
_STANDARD = getattr(sys, "stdlib_module_names", ("builtins", "json", "decimal", "re"))
_exception_types: dict[tuple[str, str], type[Exception]] = {}


def load(
    name: str,
    path: str | Path,
    *,
    seconds: float = SECONDS,
    memory_mb: int = MEMORY_MB,
    env: Mapping[str, str] | None = None,
) -> Any:
    """The module `name` from the folder `path`. It is imported at first use, and again after a crash.

    `seconds` bounds the import, and each call by itself.
    """
    module = Remote(_Module(name, Path(path), seconds, memory_mb, env or {}), 0, name, "module")
    vars(module)["_remote_route"] = ()
    return module


class AgentTraceback(Exception):
    """Where the agent's code raised an exception. It is shown as that exception's cause."""


class _Module:
    """A module, and the process that holds it."""

    def __init__(self, name: str, path: Path, seconds: float, memory_mb: int, env: Mapping[str, str]) -> None:
        self._name, self._path, self._env = name, path.absolute(), env
        self._seconds, self._memory_mb = seconds, memory_mb
        self._process: Process | None = None
        # By number, the objects of the present process.
        self._objects: dict[int, Remote] = {}
        self._itself: object = None
        # Kept, so that an import that hangs costs the time limit once and not once for each test.
        self._import_failure = ""

    def ask(self, what: str, operation: str, *operands: object) -> Any:
        if self._import_failure:
            raise CodeFailed(self._import_failure)
        if self._process is None or self._process.ended:
            self._start()
        return self._ask(what, operation, operands)

    def _start(self) -> None:
        make_readable(self._path.rglob("*.py"), self._path)
        self._process, self._objects = Process([], self._path, self._memory_mb, self._env), {}
        atexit.register(self._process.end)
        what = f"import {self._name}"
        try:
            self._itself = self._ask(what, "import", (self._name,))
        except Exception as error:
            self._process.end()
            failed = isinstance(error, CodeFailed)
            self._import_failure = str(error) if failed else f"{what} raised {type(error).__name__}: {error}"
            raise CodeFailed(self._import_failure) from error.__cause__

    def _ask(self, what: str, operation: str, operands: tuple[Any, ...]) -> Any:
        assert self._process
        request = json.dumps([operation, plain.encode(operands, self._refer)]) + "\n"
        line = self._process.ask(request.encode(), self._seconds, what)
        try:
            reply = {
                key: plain.decode(data, lambda tag, content: self._resolve(tag, content, what))
                for key, data in json.loads(line).items()
            }
            if "arguments" in reply:
                args, kwargs = reply["arguments"]
                _copy_back((*operands[1], *operands[2].values()), (*args, *kwargs.values()))
            if "value" in reply:
                return reply["value"]
            error = _exception(what, *reply["raised"]) if "raised" in reply else None
            cause = reply["failed"] if error is None else ""
        except Exception:
            error, cause = None, "gave a reply that cannot be read"
        raise self._process.failure(f"{what} {cause}") if error is None else error

    def _refer(self, value: object) -> Any:
        """How the process knows one of its own objects."""
        if not isinstance(value, Remote) or value._remote_module is not self:
            raise TypeError(
                f"A {type(value).__name__} cannot be passed to {self._name}. "
                "Pass plain data, or an object that came from that module."
            )
        if self._objects.get(value._remote_number) is value:
            return ["object", value._remote_number]
        if value._remote_route is None:
            raise CodeFailed(f"{value!r} was lost when its process ended.")
        found = self._itself
        for name in value._remote_route:
            found = self._ask(value._remote_name, "getattr", (found, name))
        return plain.encode(found, self._refer)

    def _resolve(self, tag: str, content: Any, what: str) -> Any:
        if tag == "exception type":
            return _exception_type(*content)
        number, kind = content
        return self._objects.setdefault(int(number), Remote(self, int(number), what, str(kind)))


class Remote:
    """An object that stays in the agent's process. It equals only itself, whatever its `__eq__` says."""

    _remote_module: _Module
    _remote_number: int
    # The attributes that lead to it from the module, if any do. By these it is found again after a crash.
    _remote_route: tuple[str, ...] | None = None
    _remote_name: str
    _remote_kind: str

    def __init__(self, module: _Module, number: int, name: str, kind: str) -> None:
        vars(self).update(_remote_module=module, _remote_number=number, _remote_name=name, _remote_kind=kind)

    def _remote(self, suffix: str, operation: str, *operands: object) -> Any:
        return self._remote_module.ask(self._remote_name + suffix, operation, self, *operands)

    def __repr__(self) -> str:
        return f"<the agent's {self._remote_kind} from {self._remote_name}, which is not plain data>"

    def __getattr__(self, name: str) -> Any:
        # Test runners probe for such names, and the agent must not be the one to answer them.
        if name.startswith(("__", "_pytest")) or name == "pytestmark":
            raise AttributeError(name)
        found = self._remote(f".{name}", "getattr", name)
        if isinstance(found, Remote) and self._remote_route is not None:
            vars(found)["_remote_route"] = (*self._remote_route, name)
        return found

    def __setattr__(self, name: str, value: object) -> None:
        self._remote(f".{name}", "setattr", name, value)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._remote("()", "call", list(args), kwargs)

    def __getitem__(self, key: object) -> Any:
        return self._remote("[]", "getitem", key)

    def __setitem__(self, key: object, value: object) -> None:
        self._remote("[]", "setitem", key, value)

    def __delitem__(self, key: object) -> None:
        self._remote("[]", "delitem", key)

    def __len__(self) -> int:
        return int(self._remote("", "len"))

    def __bool__(self) -> bool:
        return self._remote("", "bool") is True

    def __str__(self) -> str:
        return str(self._remote("", "str"))

    def __iter__(self) -> Iterator[Any]:
        iterator = self._remote("", "iter")
        while items := self._remote_module.ask(self._remote_name, "next", iterator):
            yield items[0]


def _copy_back(ours: Any, theirs: Any) -> None:
    """Make in an argument the changes that the agent's code made in its copy."""
    if not isinstance(ours, type(theirs)) or ours == theirs:
        return
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs):  # noqa: B905
            _copy_back(*pair)
    elif isinstance(ours, (dict, set)):
        ours.clear()
        ours.update(theirs)
    elif isinstance(ours, (list, bytearray, deque)):
        ours.clear()
        ours.extend(theirs)


def _exception_type(module: str, name: str, bases: list[Any]) -> type[Exception]:
    """The standard library's own type, or one made here with the same name and bases."""
    if name in NEVER_RAISED:
        return CodeFailed
    if module.partition(".")[0] in _STANDARD and module in sys.modules:
        known = vars(sys.modules[module]).get(name)
        if isinstance(known, type) and issubclass(known, Exception):
            return CodeFailed if any(base.__name__ in NEVER_RAISED for base in known.__mro__) else known
    if (module, name) not in _exception_types:
        parents = tuple(_exception_type(*content) for _, content in bases) or (Exception,)
        members = {"__module__": module, "__str__": lambda self: vars(self).get("__message__", "")}
        _exception_types[module, name] = type(name.rpartition(".")[2], parents, members)
    return _exception_types[module, name]


def _exception(what: str, kind: Any, args: Any, message: str, fields: Any, traceback: str) -> Exception:
    if not issubclass(kind, Exception):
        raise TypeError(kind)
    if kind is CodeFailed:
        return CodeFailed(
            f"{what} raised {traceback.strip().splitlines()[-1]!r}, which would cut a test short."
        )
    error: Exception = kind.__new__(kind, *args)
    if kind.__module__ == "builtins":
        with contextlib.suppress(TypeError):
            error = kind(*args)
    error.args = tuple(args)
    vars(error).update({name: value for name, value in fields.items() if not name.startswith("_")})
    vars(error)["__message__"] = str(message)
    error.__cause__ = AgentTraceback(traceback.strip().replace("\n", "\n| "))
    return error
