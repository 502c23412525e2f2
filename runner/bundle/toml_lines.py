"""Finding the line of a key in a TOML file, which the parser does not keep."""

import functools
import re

from runner.common.strict import KeyPath

_PART = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_KEY = rf"{_PART}(?:\s*\.\s*{_PART})*"
_HEADER = re.compile(rf"\s*\[(\[?)\s*({_KEY})\s*\]\]?\s*(#.*)?$")
_ASSIGNMENT = re.compile(rf"\s*({_KEY})\s*=")
_LONG_STRING = re.compile("\"\"\".*?\"\"\"|'''.*?'''", re.DOTALL)


def toml_line(text: str, path: KeyPath) -> int | None:
    """The line on which a key is written, or else that of its nearest table."""
    best, best_line = 0, None
    for line, found in _toml_keys(text):
        shared = min(len(found), len(path))
        if shared > best and found[:shared] == path[:shared]:
            best, best_line = shared, line
    return best_line


@functools.lru_cache(1)
def _toml_keys(text: str) -> list[tuple[int, KeyPath]]:
    keys: list[tuple[int, KeyPath]] = []
    table: KeyPath = ()
    last_index: dict[KeyPath, int] = {}
    text = _LONG_STRING.sub(lambda match: "\n" * match[0].count("\n"), text)
    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line):
            *parents, name = _parts(header[2])
            table = ()
            for parent in parents:
                table = (*table, parent)
                table = (*table, last_index[table]) if table in last_index else table
            table = (*table, name)
            if header[1]:
                last_index[table] = last_index.get(table, -1) + 1
                table = (*table, last_index[table])
            keys.append((number, table))
        elif assignment := _ASSIGNMENT.match(line):
            keys.append((number, (*table, *_parts(assignment[1]))))
    return keys


def _parts(key: str) -> list[str]:
    return [part.strip("\"'") for part in re.findall(_PART, key)]
