"""What all readers of users' settings share: value types, unknown keys, and faults with their places."""

import difflib
import functools
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

KeyPath = tuple[str | int, ...]
# A key, and what is wrong there.
Problem = tuple[KeyPath, str]
# Of one kind, for one file. The rest are only counted.
MOST_WARNINGS = 20


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Integer = Annotated[int, BeforeValidator(_no_bool)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_bool)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_no_bool)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_no_bool)]
Text = Annotated[str, Field(min_length=1)]
NonBlank = Annotated[str, AfterValidator(_not_blank)]


class StrictModel(BaseModel):
    # Unknown keys are found by `unknown_keys`, which can also say what was meant.
    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        json_schema_extra={"additionalProperties": False},
    )


@dataclass(frozen=True)
class UnknownKey:
    path: KeyPath
    # The keys that its table does have.
    known: tuple[str, ...]

    @property
    def name(self) -> str:
        return str(self.path[-1])

    @property
    def nearest(self) -> str | None:
        return nearest_key(self.name, self.known)


def nearest_key(name: str, known: Sequence[str]) -> str | None:
    """The known key that `name` is most likely a misspelling of."""
    return next(iter(difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1)), None)


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def model_in(annotation: Any) -> type[StrictModel] | None:
    """The model inside a type such as `tuple[Step, ...]` or `Gate | None`."""
    if typing.get_origin(annotation) is None:
        return annotation if isinstance(annotation, type) and issubclass(annotation, StrictModel) else None
    return next(filter(None, map(model_in, typing.get_args(annotation))), None)


def unknown_keys(model: type[StrictModel], value: object, path: KeyPath = ()) -> Iterator[UnknownKey]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_keys(model, item, (*path, index))
    elif isinstance(value, dict):
        fields = model.model_fields
        for key, item in value.items():
            if key not in fields:
                yield UnknownKey((*path, str(key)), tuple(fields))
            elif inner := model_in(fields[key].annotation):
                yield from unknown_keys(inner, item, (*path, key))


_WANTED = {
    "string_type": "text, in quotes",
    "float_type": "a number",
    "float_parsing": "a number",
    "finite_number": "a finite number",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "tuple_type": "a list",
    "dict_type": "a table of keys and values",
    "model_type": "a table of keys and values",
}


def all_problems(error: ValidationError) -> Iterator[Problem]:
    """Every fault, tersely and without the value, which may be a secret."""
    plain = {"missing": "is required", "model_type": "must be a mapping of keys to values"}
    for item in error.errors(include_url=False, include_input=False):
        cause = item["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
        yield item["loc"], plain.get(item["type"], cause.replace(" after validation", ""))


def refuse(problems: Sequence[Problem]) -> ValidationError:
    """The exception with which a validator reports several faults, or one further down."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("config", "{cause}", {"cause": cause}), loc=where, input=None
        )
        for where, cause in problems
    ]
    return ValidationError.from_exception_data("configuration", details)


def damage(error: ValidationError, *within: str) -> str:
    """The first fault in a file that a program wrote, as `key.path: cause`."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, (*within, *first['loc']))) or 'the document'}: {first['msg']}"


def first_fault(error: ValidationError, document: object) -> tuple[KeyPath, str]:
    """The key of the first fault, and its cause and fix in plain words."""
    faults = error.errors(include_url=False)
    first = _real_path(faults[0], document)
    # A value that may take two forms fails both. The form that got furthest is the one that was meant.
    related = [fault for fault in faults if _real_path(fault, document)[: len(first)] == first]
    fault = max(related, key=lambda fault: len(_real_path(fault, document)))
    return _real_path(fault, document), _cause(fault)


def _real_path(fault: Mapping[str, Any], document: Any) -> KeyPath:
    """The fault's place, less the names that pydantic gives to the members of a union."""
    path: list[str | int] = []
    for part in fault["loc"]:
        in_list = isinstance(document, list) and isinstance(part, int)
        if in_list or (isinstance(document, dict) and part in document):
            document = document[part]
            path.append(part)
    return (*path, fault["loc"][-1]) if fault["type"] == "missing" else tuple(path)


def _cause(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "missing":
        return "this key is required. Add it."
    if fault["type"] == "value_error":
        return re.sub("^must ", "this must ", f"{fault['ctx']['error']}.")
    given = "empty" if fault["input"] is None else repr(fault["input"])
    given = given if len(given) <= 60 else f"{given[:57]}..."
    if fault["type"] in _WANTED:
        return f"it is {given}. Make it {_WANTED[fault['type']]}."
    return f"it is {given}, but {fault['msg'][0].lower()}{fault['msg'][1:]}.".replace("but input ", "but it ")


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


@functools.lru_cache(1)
def _yaml_tree(text: str) -> Any:
    import yaml

    from runner.common.yaml_files import Loader

    return yaml.compose(text, Loader)


def yaml_line(text: str, path: KeyPath) -> int | None:
    """As `toml_line`. The text must already have been read without error."""
    import yaml

    node, line = _yaml_tree(text), None
    for part in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            marked = node = node.value[part]
        elif isinstance(node, yaml.MappingNode) and any(key.value == part for key, _ in node.value):
            marked, node = next(pair for pair in node.value if pair[0].value == part)
        else:
            break
        line = marked.start_mark.line + 1
    return line
