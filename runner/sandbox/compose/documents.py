"""A compose file's YAML, and the rules by which one definition is merged over another."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import yaml

from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.strict import KeyPath
from runner.common.yaml_files import Loader, parse_yaml

Model = dict[str, Any]

_TAG = "tag:yaml.org,2002:"
# As in YAML 1.2, `yes`, `22:22` and dates are text. Compose still reads 0644 as octal.
_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9_]*|0o?[0-7_]+|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}
_REPLACED_WHOLE = ("command", "entrypoint", "test")


@dataclass(frozen=True)
class Document:
    content: Model
    # The keys tagged `!reset` or `!override`, which take nothing from what they are merged over.
    cleared: list[KeyPath]
    # With blank lines in place of the documents before it.
    text: str


@dataclass(frozen=True)
class _Tagged:
    tag: str
    value: Any


class _Dialect(Loader):
    yaml_implicit_resolvers: ClassVar = {
        None: [(_TAG + kind, re.compile(rf"(?:{pattern})\Z")) for kind, pattern in _SCALARS.items()]
    }

    def construct_tagged(self, node: yaml.Node) -> _Tagged:
        if isinstance(node, yaml.ScalarNode):
            plain = self.resolve(yaml.ScalarNode, node.value, (not node.style, False))
            return _Tagged(node.tag, self.construct_object(yaml.ScalarNode(plain, node.value)))
        construct = self.construct_mapping if isinstance(node, yaml.MappingNode) else self.construct_sequence
        return _Tagged(node.tag, construct(node, deep=True))


for _tag in ("!reset", "!override"):
    _Dialect.add_constructor(_tag, _Dialect.construct_tagged)


def read_documents(file: Path) -> Iterator[Document]:
    """The file's documents, as written. Nearly every file has one."""
    lines_before = 0
    for part in re.split(r"(?m)^(?=---\s)", read_text(file)):
        text, lines_before = "\n" * lines_before + part, lines_before + part.count("\n")
        cleared: list[KeyPath] = []
        content = _untag(parse_yaml(text, file, dialect=_Dialect), (), cleared)
        if isinstance(content, dict):
            yield Document(content, cleared, text)
        elif content is not None:
            raise InputError(f"{file}: this is not a compose file. Begin it with `services:`.")


def _untag(value: Any, path: KeyPath, cleared: list[KeyPath]) -> Any:
    if isinstance(value, _Tagged):
        cleared.append(path)
        value = value.value
    if isinstance(value, list):
        return [_untag(item, (*path, index), cleared) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    content = {}
    for key, item in value.items():
        plain = _untag(item, (*path, str(key)), cleared)
        if not (isinstance(item, _Tagged) and item.tag == "!reset"):
            content[str(key)] = plain
    return content


def merge(base: Any, over: Any, cleared: list[KeyPath], path: KeyPath = ()) -> Any:
    """`over` on top of `base`. Both are in the long form, and lie at `path` in their documents."""
    if isinstance(base, dict) and isinstance(over, dict):
        merged = {key: item for key, item in base.items() if (*path, key) not in cleared}
        for key, item in over.items():
            merged[key] = merge(merged.get(key), item, cleared, (*path, key))
        return merged
    if isinstance(base, list) and isinstance(over, list) and path[-1] not in _REPLACED_WHOLE:
        return list({_identity(item): item for item in (*base, *over)}.values())
    return base if over is None and isinstance(base, dict) else over


def _identity(item: Any) -> str:
    """What makes two entries of a list the same one. For mounts, secrets and configs it is their place."""
    place = item.get("target") or item.get("source") if isinstance(item, dict) else None
    return repr(place or item)
