"""The line on which a key is written, for messages. Where it is absent, the line of its nearest table."""

import re
from collections.abc import Iterator

from runner.bundle.strict import KeyPath

_PART = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_KEY = rf"{_PART}(?:\s*\.\s*{_PART})*"
_HEADER = re.compile(rf"\s*\[(\[?)\s*({_KEY})\s*\]\]?\s*(#.*)?$")
_ASSIGNMENT = re.compile(rf"\s*({_KEY})\s*=")
_LONG_STRING = re.compile("\"\"\".*?\"\"\"|'''.*?'''", re.DOTALL)


def toml_line(text: str, path: KeyPath) -> int | None:
    best, best_line = 0, None
    for line, found in _toml_keys(text):
        shared = min(len(found), len(path))
        if shared > best and found[:shared] == path[:shared]:
            best, best_line = shared, line
    return best_line


def _toml_keys(text: str) -> Iterator[tuple[int, KeyPath]]:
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
            yield number, table
        elif assignment := _ASSIGNMENT.match(line):
            yield number, (*table, *_parts(assignment[1]))


def _parts(key: str) -> list[str]:
    return [part.strip("\"'") for part in re.findall(_PART, key)]


def yaml_line(text: str, path: KeyPath) -> int | None:
    """`text` must already have been read without error."""
    import yaml

    from runner.common.yaml_files import Loader

    node, line = yaml.compose(text, Loader), None
    for part in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            marked = node = node.value[part]
        elif isinstance(node, yaml.MappingNode) and any(key.value == part for key, _ in node.value):
            marked, node = next(pair for pair in node.value if pair[0].value == part)
        else:
            break
        line = marked.start_mark.line + 1
    return line
