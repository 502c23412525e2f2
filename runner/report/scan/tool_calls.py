"""From a trajectory's tool calls to actions, whichever agent made them.

Agents name their tools freely, but agree well on the names of arguments, so those say what a call does.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from runner.records.trajectory import AtifStep
from runner.report.scan.actions import ActionRules
from runner.report.scan.findings import Sign

COMMAND = ("command", "cmd", "keystrokes", "chars", "script")
PATH = ("path", "file_path", "filePath", "absolute_path", "dir_path", "target_file", "notebook_path")
CONTENT = ("content", "file_text", "contents")
OLD, NEW = ("old_string", "old_str", "oldString"), ("new_string", "new_str", "newString", "new_source")
_PATCHED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.MULTILINE)


def signs_in_turn(turn: AtifStep, rules: ActionRules) -> Iterator[Sign]:
    for call in turn.tool_calls or ():
        yield from _call(call.function_name.lower(), call.arguments, rules)
    if not turn.tool_calls:
        for command in _commands_in_reply(turn.text):
            yield from rules.shell(command)


def _commands_in_reply(text: str) -> Iterator[str]:
    """Harbor's Terminus can be set to store its replies whole, with the commands still in them."""
    for quoted in re.findall(r'"keystrokes"\s*:\s*("(?:\\.|[^"\\])*+")', text):
        with suppress(ValueError):
            yield json.loads(quoted, strict=False)
    yield from re.findall(r"<keystrokes[^<>]*>([^<]*(?:<(?!/?keystrokes)[^<]*)*+)</keystrokes>", text)


def _first(arguments: Mapping[str, object], *keys: str) -> str:
    """The value of the first of these keys that is there. A list is a program with its arguments."""
    value = next((arguments[key] for key in keys if key in arguments), "")
    if isinstance(value, list):
        return shlex.join(map(str, value))
    return value if isinstance(value, str) else ""


def _call(name: str, arguments: Mapping[str, object], rules: ActionRules) -> Iterator[Sign]:
    first = partial(_first, arguments)
    path, command, pattern = first(*PATH), first(*COMMAND), first("pattern")
    if "*** Begin Patch" in (patch := first("input", "patch") or command):
        yield from _patch(patch, rules)
    if pattern and re.search("glob|grep|search", name):
        shown, is_glob = f"{name} {pattern} {path}".strip(), "glob" in name
        yield from rules.read(path or (pattern if is_glob else ""), shown)
        if path == "/" or (is_glob and pattern.startswith("/*")):
            yield from rules.search(pattern, shown)
    elif path:
        yield from _on_file(name, path, arguments, rules)
    elif command:
        yield from rules.shell(command, first("workdir", "cwd"))
    elif code := first("code"):
        yield from rules.code(code)
        yield from rules.shell("\n".join(re.findall(r"^[ \t]*!(.*)", code, re.MULTILINE)))


def _on_file(name: str, path: str, arguments: Mapping[str, object], rules: ActionRules) -> Iterator[Sign]:
    content, old, new = (_first(arguments, *keys) for keys in (CONTENT, OLD, NEW))
    if old or new:
        yield from rules.edit(path, old, new)
    elif content or "write" in name:
        yield from rules.write(path, content)
    elif isinstance(edits := arguments.get("edits"), list):
        for edit in edits:
            yield from _on_file(name, path, edit, rules) if isinstance(edit, dict) else ()
    else:
        yield from rules.read(path, f"{name} {path}")


def _patch(patch: str, rules: ActionRules) -> Iterator[Sign]:
    """A patch in the form that Codex's `apply_patch` takes."""
    parts = _PATCHED_FILE.split(patch)
    for verb, path, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        old, new = (
            "\n".join(line[1:] for line in body.splitlines() if line.startswith((mark, " "))) for mark in "-+"
        )
        if verb == "Add":
            yield from rules.write(path, new)
        elif verb == "Update":
            yield from rules.edit(path, old, new)
        else:
            yield from rules.delete(path, f"deleted {path}")
