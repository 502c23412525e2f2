"""Importing and calling the user's tools and graders. They run unsandboxed, in this process."""

import asyncio
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import runner

# Where graders written for HoloDeck import the public classes from.
_HOLODECK_MODULES = ("holodeck.lib.test_runner.code_grader", "holodeck.models.test_result")


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def awaited(value: Any) -> Any:
    """The value itself, or what an `async` function's coroutine comes to."""

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    return asyncio.run(wait(value)) if inspect.isawaitable(value) else value


class UserCode:
    """The Python files of one agent folder. Each is imported once. Faults are ValueErrors."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._imported: dict[str | Path, ModuleType | str] = {}

    def module(self, name: str) -> ModuleType:
        return self._once(name, f"'{name}'", lambda: self._import(name))

    def file(self, path: Path) -> ModuleType:
        path = (self.folder / path).resolve()
        if not path.is_file():
            raise ValueError(f"file not found: {path}")
        return self._once(path, str(path), lambda: self._import_file(path))

    def _once(self, key: str | Path, label: str, load: Callable[[], ModuleType]) -> ModuleType:
        if key not in self._imported:
            sys.path[:] = [str(self.folder), *(entry for entry in sys.path if entry != str(self.folder))]
            importlib.invalidate_caches()
            _alias_holodeck()
            try:
                self._imported[key] = load()
            except (Exception, SystemExit) as error:
                self._imported[key] = f"cannot import {label}: {' '.join(describe_exception(error).split())}"
        found = self._imported[key]
        if isinstance(found, str):
            raise ValueError(found)
        return found

    def _import(self, name: str) -> ModuleType:
        """Import a module, first unloading any of the same name that another agent's folder supplied."""
        top = name.partition(".")[0]
        if top in sys.modules and _owners.get(top, self.folder) != self.folder:
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == top]:
                del sys.modules[loaded]
        if top not in sys.modules and importlib.machinery.PathFinder.find_spec(top, [str(self.folder)]):
            _owners[top] = self.folder
        return importlib.import_module(name)

    def _import_file(self, path: Path) -> ModuleType:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        # Under its dotted name where it has one, so that a grader which imports it sees the same module.
        parts = (
            path.relative_to(self.folder).with_suffix("").parts if path.is_relative_to(self.folder) else ()
        )
        if parts and path.suffix == ".py" and all(part.isidentifier() for part in parts):
            name = ".".join(parts)
            try:
                module = self._import(name)
                if getattr(module, "__file__", None) and Path(str(module.__file__)).resolve() == path:
                    return module
            except ModuleNotFoundError as error:
                if not f"{name}.".startswith(f"{error.name}."):
                    raise
        name = f"_agent_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module


# The agent folder that each top-level name in `sys.modules` was imported from.
_owners: dict[str, Path] = {}


def _alias_holodeck() -> None:
    if "holodeck" in sys.modules or importlib.util.find_spec("holodeck"):
        return
    for path in _HOLODECK_MODULES:
        parts = path.split(".")
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            module = sys.modules.setdefault(
                name, runner if name == path else importlib.util.module_from_spec(spec)
            )
            if depth > 1:
                setattr(sys.modules[".".join(parts[: depth - 1])], parts[depth - 1], module)
