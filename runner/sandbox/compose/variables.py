"""Variables in a compose file: `${NAME}` with its operators, and the files that define them."""

import re
from collections.abc import Mapping
from pathlib import Path

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_text

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_TOKEN = re.compile(
    rf"\$(?:\$|(?P<bare>{_NAME})|\{{(?:(?P<braced>{_NAME})(?P<operator>\}}|:?[-+?]))?)|[{{}}]"
)
_ENTRY = re.compile(
    r"""\s*(?:\#[^\n]*|(?:export[ \t]+)?(?P<name>[\w.\[\]-]+)[ \t]*(?:[=:][ \t]*
    (?:'(?P<single>(?:\\.|[^'\\])*)'|"(?P<double>(?:\\.|[^"\\])*)"
    |(?P<plain>(?!['"\ \t])[^\n]*))|(?=\n|\Z)))""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "$": "$$"}


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    """Fill in the variables. An unset one is empty. Raises ValueError."""
    return _fill(text, 0, variables, depth=0, used=True)[0] if "$" in text else text


def _fill(text: str, start: int, variables: Mapping[str, str], depth: int, used: bool) -> tuple[str, int]:
    """The text up to the brace that closes this `depth`, and where it ends. A default may not be `used`."""
    if depth > limits.DEPTH.value:
        raise ValueError("its variables are nested too deeply")
    parts, open_braces, size = [], 0, 0
    while token := _TOKEN.search(text, start):
        parts.append(text[start : token.start()])
        start, operator = token.end(), token["operator"]
        value = variables.get(name := token["bare"] or token["braced"] or "")
        if token[0] == "}" and depth and not open_braces:
            return "".join(parts), start
        if token[0] == "${":
            raise ValueError("${ must be followed by a variable's name. Write $$ for a dollar sign")
        if not name:
            open_braces += {"{": 1, "}": -1}.get(token[0], 0)
            value = token[0][0]
        elif operator and operator != "}":
            is_set = bool(value) if operator[0] == ":" else value is not None
            takes_word = is_set == (operator[-1] == "+")
            word, start = _fill(text, start, variables, depth + 1, used and takes_word)
            if takes_word and operator[-1] == "?" and used:
                raise ValueError(f"the variable {name} has no value ({word or 'it is required'})")
            value = word if takes_word else value
        parts.append(value or "")
        size += len(parts[-1])
        if size > limits.FILE_BYTES.value:
            raise ValueError("it is too long with its variables filled in")
    if depth:
        raise ValueError("a ${ is never closed. Write $$ for a dollar sign")
    return "".join(parts) + text[start:], len(text)


def read_env_file(path: Path, variables: Mapping[str, str], *, raw: bool = False) -> dict[str, str]:
    """What a `.env` or an `env_file` defines. Values may use `variables`, then the lines above them."""
    text = read_text(path).replace("\r\n", "\n").rstrip()
    if raw:
        rows = (line.lstrip().partition("=") for line in text.splitlines())
        return {name: value for name, equals, value in rows if equals and not name.startswith("#")}
    found, known, position = dict[str, str](), dict(variables), 0
    try:
        while position < len(text):
            if not (entry := _ENTRY.match(text, position)):
                raise ValueError("this is not NAME=value, or a quote is never closed")
            if (name := entry["name"]) and (value := _value(entry, known)) is not None:
                found[name] = value
                known[name] = variables.get(name, value)
            position = entry.end()
    except ValueError as error:
        line = text.count("\n", 0, len(text) - len(text[position:].lstrip())) + 1
        raise InputError(f"{path}:{line}: {error}.") from None
    return found


def _value(entry: re.Match[str], variables: Mapping[str, str]) -> str | None:
    if entry["single"] is not None:
        return entry["single"].replace("\\'", "'")
    if entry["double"] is not None:
        return interpolate(
            re.sub(r"\\(.)", lambda it: _ESCAPES.get(it[1], it[0]), entry["double"]), variables
        )
    if entry["plain"] is not None:
        return interpolate(entry["plain"].partition(" #")[0].rstrip(), variables)
    return variables.get(entry["name"])
