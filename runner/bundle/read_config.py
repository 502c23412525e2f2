"""Reading `task.toml`."""

import difflib
import re
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from runner.bundle.config import TaskConfig
from runner.bundle.notices import Notice
from runner.bundle.toml_lines import toml_line
from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import check_depth, odd_space
from runner.common.strict import (
    MOST_WARNINGS,
    KeyPath,
    StrictModel,
    describe_in,
    dotted,
    faults_in,
    nearest_key,
)

_ISOLATION_KEYS = ("network_mode", "allowed_hosts", "allow_internet", "environment_mode")
_ISOLATION_WORDS = re.compile(
    r"network|^net(_?mode)?$|internet|offline|egress|isolat|allow_?list|verifier_mode"
)
_ISOLATING_VALUES = ("no-network", "allowlist", "separate")
# Ignoring one of these, in the wrong table, takes no protection away.
_PERMISSIVE = (("network_mode", "public"), ("allow_internet", True), ("environment_mode", "shared"))


@dataclass(frozen=True)
class _UnknownKey:
    path: KeyPath
    # The keys that its table does have.
    known: tuple[str, ...]

    @property
    def name(self) -> str:
        return str(self.path[-1])

    @property
    def nearest(self) -> str | None:
        return nearest_key(self.name, self.known)


def parse_config(text: str, file: Path) -> tuple[TaskConfig, list[Notice]]:
    document = _parse_toml(text, file)
    if isinstance(document.get("steps"), list):
        limits.STEPS.check(len(document["steps"]), f"{file}: steps")
    try:
        config = TaskConfig.model_validate(document)
    except ValidationError as error:
        path, cause = faults_in(error, document, quote=True)[0]
        raise InputError(describe_in(file, toml_line(text, path), path, cause)) from None
    return config, list(_notices(document, text, file))


def _parse_toml(text: str, file: Path) -> dict[str, Any]:
    try:
        document = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = f":{error.lineno}" if hasattr(error, "lineno") else ""
        fix = odd_space(text) or " Correct that line."
        raise InputError(f"{file}{line}: this is not valid TOML: {error}.{fix}") from None
    except ValueError as error:
        raise InputError(f"{file}: this is not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError(limits.DEPTH.refusal(file)) from None
    check_depth(document, file)
    return document


def _notices(document: dict[str, Any], text: str, file: Path) -> Iterator[Notice]:
    """One for each unknown key, up to a bound. A key that stops a run is never crowded out by others."""
    named = {True: 0, False: 0}
    unnamed = []
    for key in _unknown_keys(TaskConfig, document):
        fatal = _may_isolate(key, document)
        if named[fatal] == MOST_WARNINGS:
            unnamed.append(key)
            continue
        named[fatal] += 1
        effect = (
            ", and ignoring it could leave the task less isolated than was meant"
            if fatal
            else " and has no effect"
        )
        message, line = f"the key {dotted(key.path)} is unknown{effect}.", toml_line(text, key.path)
        yield Notice("isolation-key" if fatal else "unknown-key", file, line, message, _advice(key), fatal)
    if unnamed:
        message, line = f"{len(unnamed):,} more keys are unknown.", toml_line(text, unnamed[0].path)
        yield Notice("unknown-key", file, line, message, "Remove them, or move them under [metadata].")


def model_in(annotation: Any) -> type[StrictModel] | None:
    """The model inside a type such as `tuple[Step, ...]` or `Gate | None`."""
    if typing.get_origin(annotation) is None:
        return annotation if isinstance(annotation, type) and issubclass(annotation, StrictModel) else None
    return next(filter(None, map(model_in, typing.get_args(annotation))), None)


def _unknown_keys(model: type[StrictModel], value: object, path: KeyPath = ()) -> Iterator[_UnknownKey]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_keys(model, item, (*path, index))
    elif isinstance(value, dict):
        fields = model.model_fields
        for key, item in value.items():
            if key not in fields:
                yield _UnknownKey((*path, str(key)), tuple(fields))
            elif inner := model_in(fields[key].annotation):
                yield from _unknown_keys(inner, item, (*path, key))


def _may_isolate(key: _UnknownKey, document: Any) -> bool:
    value = document
    for part in key.path:
        value = value[part]
    mistyped_user = "user" in key.known and len(key.name) <= len("username") and key.nearest == "user"
    return mistyped_user or _about_isolation(key.name, value)


def _about_isolation(name: str, value: object) -> bool:
    """Whether this key, or one inside it, looks like an isolation setting."""
    if (name, value) in _PERMISSIVE:
        return False
    spelling = name.lower().replace("-", "_")
    near = spelling != "environment" and difflib.get_close_matches(spelling, _ISOLATION_KEYS, cutoff=0.85)
    if near or _ISOLATION_WORDS.search(spelling) or value in _ISOLATING_VALUES:
        return True
    tables = [table for table in (value if isinstance(value, list) else [value]) if isinstance(table, dict)]
    return any(_about_isolation(*item) for table in tables for item in table.items())


def _advice(key: _UnknownKey) -> str:
    if homes := list(_homes(TaskConfig, key.name, ())):
        return f"It belongs {' or '.join(homes)}."
    if key.nearest:
        return f"Did you mean {key.nearest}?"
    return f"Remove it, or move it under [metadata]. The keys known there are {', '.join(key.known)}."


def _homes(model: type[StrictModel], name: str, path: tuple[str, ...]) -> Iterator[str]:
    """The root and the top-level tables that do have a key of this name."""
    if name in model.model_fields:
        brackets = "[[steps]]" if path == ("steps",) else f"[{dotted(path)}]"
        yield f"under {brackets}" if path else "at the top of the file, before any table"
    for key, field in model.model_fields.items():
        if not path and key != "artifacts" and (inner := model_in(field.annotation)):
            yield from _homes(inner, name, (key,))
