"""Reading YAML without its surprises: repeated keys, deep nesting and aliases that multiply."""

import functools
import re
from collections.abc import Collection
from typing import Any

import yaml

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import odd_space
from runner.common.strict import KeyPath

_TAG = "tag:yaml.org,2002:"
ZERO_PADDED = re.compile(r"[-+]?0[0-9_]+")


# libyaml's is many times faster, where PyYAML was built with it.
class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """As in YAML 1.2, 1e-2 is a number, and a date or a time is text."""

    def resolve(self, kind: type, value: str, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]{1,2}|[-+]\.[0-9]+", value):
            return f"{_TAG}float"
        return f"{_TAG}str" if tag == f"{_TAG}timestamp" or ":" in value or value == "=" else tag


class _DecimalLoader(Loader):
    """As in YAML 1.2, 010 is ten. Compose's dialect does not build on this, since its modes are octal."""

    def construct_int(self, node: yaml.ScalarNode) -> Any:
        padded = ZERO_PADDED.fullmatch(node.value)
        return int(node.value.replace("_", "")) if padded else self.construct_yaml_int(node)


_DecimalLoader.add_constructor(f"{_TAG}int", _DecimalLoader.construct_int)


def parse_yaml(
    text: str,
    source: object,
    limit: limits.Limit = limits.FILE_BYTES,
    dialect: Any = _DecimalLoader,
    text_keys: Collection[str] = (),
) -> Any:
    """Read one document. A format with scalars or tags of its own gives a subclass of `Loader`.

    The values of `text_keys`, which are dotted and skip list positions, stay as they are written.
    """
    try:
        _check_events(text, source, limit)
        loader = dialect(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_keys(root, source, set())
        if text_keys:
            _keep_as_text(root, "", text_keys)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{source}{line}: this is not valid YAML: {cause}.{odd_space(text)}") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        # PyYAML lets the last three out for values such as `!!int x` and `!!bool maybe`.
        raise InputError(f"{source}: this is not valid YAML: {error}. Put quotes round text.") from None


def yaml_line(text: str, path: KeyPath) -> int | None:
    """The line on which a key is written, or else that of its nearest parent. The text must be valid."""
    node, line = _tree(text), None
    for part in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            marked = node = node.value[part]
        elif isinstance(node, yaml.MappingNode) and any(key.value == part for key, _ in node.value):
            marked, node = next(pair for pair in node.value if pair[0].value == part)
        else:
            break
        line = marked.start_mark.line + 1
    return line


@functools.lru_cache(1)
def _tree(text: str) -> Any:
    return yaml.compose(text, Loader)


def _keep_as_text(node: yaml.Node, key: str, text_keys: Collection[str]) -> None:
    if isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            _keep_as_text(child, f"{key}.{name.value}".removeprefix("."), text_keys)
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            _keep_as_text(child, key, text_keys)
    elif key in text_keys and node.tag != f"{_TAG}null":
        node.tag = f"{_TAG}str"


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
