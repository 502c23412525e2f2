"""A configuration file as plain data: YAML's guesses about text undone, and `${VAR}` expanded."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from runner.agents.agent_file.environment import NAME
from runner.common import limits
from runner.common.files import parse_json, read_text
from runner.common.strict import Fault, KeyPath
from runner.common.yaml_files import ZERO_PADDED, Loader, parse_yaml

_VARIABLE = re.compile(rf"\$\$\{{|\$\{{({NAME})\}}")
_TEXT_KEYS = {
    "ground_truth",
    "input",
    "name",
    "description",
    "author",
    "turn_program",
    "api_key",
    "reply",
    "case",
}
_FREE_FORM_KEYS = {"args", "turn_config", "document"}
_MERGER = yaml.constructor.SafeConstructor()


def read_config_data(
    path: Path, environment: Mapping[str, str], limit: limits.Limit = limits.FILE_BYTES
) -> tuple[Any, list[Fault]]:
    """Read a YAML or JSON file. Unset variables and odd values are listed as faults, not raised."""
    text = read_text(path, limit)
    faults: list[Fault] = []

    def expand(value: str, where: KeyPath) -> str:
        def replace(match: re.Match[str]) -> str:
            if match[1] and match[1] not in environment:
                faults.append((where, f"Environment variable '{match[1]}' not found"))
            return environment.get(match[1], match[0]) if match[1] else "${"

        return _VARIABLE.sub(replace, value) if "${" in value and "document" not in where else value

    def merge(typed: Any, written: Any, where: KeyPath) -> Any:
        if isinstance(typed, dict) and len(typed) == len(written):
            pairs = zip(written.items(), typed.values(), strict=True)
            return {str(key): merge(value, raw, (*where, str(key))) for (key, raw), value in pairs}
        if isinstance(typed, list):
            return [merge(value, written[index], (*where, index)) for index, value in enumerate(typed)]
        if isinstance(typed, dict | set | bytes | tuple):
            faults.append((where, "must be plain data with distinct keys. Put quotes round text"))
            return None
        if isinstance(typed, str):
            return expand(typed, where)
        return written if _meant_as_text(typed, written, where) else typed

    if path.suffix.lower() == ".json":
        data = merge(parse_json(text, path), json.loads(text, parse_float=str, parse_int=str), ())
    else:
        data = merge(parse_yaml(text, path, limit), _as_written(yaml.compose(text, Loader)), ())
    return data, faults


def _as_written(node: yaml.Node | None) -> Any:
    """The same document with every scalar left as text."""
    if isinstance(node, yaml.MappingNode):
        _MERGER.flatten_mapping(node)
        return {key.value: _as_written(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_as_written(child) for child in node.value]
    return node and node.value


def _meant_as_text(typed: object, written: object, where: KeyPath) -> bool:
    if typed is None:
        # A `ground_truth:` that was never filled in is refused as blank. A `null` was written on purpose.
        return written == "" and where[-1:] == ("ground_truth",) and _FREE_FORM_KEYS.isdisjoint(where)
    if not isinstance(written, str):
        return False
    a_pattern = "args" in where and where[-1] in ("fuzzy", "regex") and isinstance(typed, float)
    # The zeros of a postcode or an account number count.
    if a_pattern or ZERO_PADDED.fullmatch(written):
        return True
    return bool(where) and where[-1] in _TEXT_KEYS and _FREE_FORM_KEYS.isdisjoint(where)
