"""Reading YAML without its surprises: repeated keys, deep nesting and aliases that multiply."""

from pathlib import Path
from typing import Any

import yaml

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import odd_space, read_text

# libyaml's is many times faster, where PyYAML was built with it.
Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path, limit: limits.Limit = limits.FILE_BYTES) -> Any:
    return parse_yaml(read_text(path, limit), path, limit)


def parse_yaml(
    text: str, source: object, limit: limits.Limit = limits.FILE_BYTES, dialect: Any = Loader
) -> Any:
    """Read one document. A format with scalars or tags of its own gives a subclass of `Loader`."""
    try:
        _check_events(text, source, limit)
        loader = dialect(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_keys(root, source, set())
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{source}{line}: this is not valid YAML: {cause}.{odd_space(text)}") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        # PyYAML lets the last three out for values such as `2026-13-01` and `!!bool maybe`.
        raise InputError(f"{source}: this is not valid YAML: {error}. Put quotes round text.") from None


def _check_events(text: str, source: object, limit: limits.Limit) -> None:
    """Measure the document as it would be with its aliases spelt out, before anything is built."""
    most_size, most_depth = limit.value, limits.DEPTH.value
    anchors: dict[str | None, tuple[int, int]] = {}  # size and height
    opened: list[tuple[str | None, int]] = []  # anchor, and the size before it
    deepest = [0]  # the greatest depth reached under each open collection
    size = 0
    for event in yaml.parse(text, Loader):
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (len(event.value) or 1, 0)
            size += len(event.value) or 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            deepest.append(len(opened))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop()
            anchors[anchor] = (size - before, depth - len(opened))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{source}: the alias *{event.anchor} comes before its anchor is complete.")
            size += anchors[event.anchor][0]
            deepest[-1] = max(deepest[-1], len(opened) + anchors[event.anchor][1])
        if deepest[-1] > most_depth:
            raise InputError(limits.DEPTH.refusal(source))
        if size > most_size:
            raise InputError(limit.refusal(f"{source}, with its aliases spelt out,"))


def _check_keys(node: yaml.Node, source: object, seen: set[int]) -> None:
    if isinstance(node, yaml.ScalarNode) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for child in node.value:
            _check_keys(child, source, seen)
        return
    keys = set()
    for key, child in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if (key.tag, key.value) in keys:
                line = key.start_mark.line + 1
                raise InputError(f"{source}:{line}: the key {key.value!r} appears twice. Keep one.")
            keys.add((key.tag, key.value))
        _check_keys(child, source, seen)
