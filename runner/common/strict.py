"""Validating users' settings: the value types, the base models, and one wording for every fault."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from runner.common.text import shortened

KeyPath = tuple[str | int, ...]
# A key, and what is wrong there.
Fault = tuple[KeyPath, str]
# Of one kind, for one file. The rest are only counted.
MOST_WARNINGS = 20
# The type of an error from `refuse`, which is already placed and worded.
_REFUSED = "refused"
_KINDS: dict[type, str] = {str: "text", dict: "a table"}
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
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "a table of keys and values",
    "model_type": "a table of keys and values",
}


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
    """A table of settings. It ignores unknown keys, so that its reader can choose what to say of them."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        json_schema_extra={"additionalProperties": False},
    )


class Section(StrictModel):
    """A mapping in a YAML file. It refuses unknown keys, and takes a key with no value as left out."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    # Keys that name a feature which another reader of the format has, and we do not.
    unsupported: ClassVar[tuple[str, ...]] = ()
    # Fields that `prepare` fills in, and a file may not.
    derived: ClassVar[tuple[str, ...]] = ()
    # Whether a fault may quote the wrong text. Only for a file that has no place for a secret.
    quotable: ClassVar[bool] = False

    @classmethod
    def prepare(cls, data: dict[str, Any], context: Any) -> Iterable[Fault]:
        """Check the rules that span fields, and rewrite `data` in place. It is not yet validated."""
        return ()

    @classmethod
    def left_empty(cls, key: str, context: Any) -> Iterable[Fault]:
        """Called for each key with no value, before it is dropped."""
        return ()

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key in cls.unsupported:
            return f"'{key}' is not supported. Remove it."
        known = [name for name in cls.model_fields if name not in cls.derived]
        nearest = nearest_key(key, known)
        advice = f"Did you mean {nearest}?" if nearest else f"Use one of {', '.join(known)}."
        return f"this key is unknown. {advice}"

    @classmethod
    def _unknown(cls, key: str) -> Fault:
        # In `{api_key:sk-1}` the value is part of the key, and must not be printed.
        name, colon, _ = key.partition(":")
        if colon and name in cls.model_fields:
            return (name,), "needs a space after the colon"
        return (key,), cls.explain_unknown(key)

    @model_validator(mode="wrap")
    @classmethod
    def _gather(cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        if not isinstance(data, Mapping):
            return handler(data)
        fields = cls.model_fields
        unknown = dict.fromkeys(key for key in data if key not in fields or key in cls.derived)
        known = {key: value for key, value in data.items() if key not in unknown and value is not None}
        faults = [cls._unknown(str(key)) for key in unknown]
        for key in data:
            if data[key] is None:
                faults += cls.left_empty(key, info.context)
        faults += cls.prepare(known, info.context)
        try:
            made = handler(known)
        except ValidationError as error:
            explained = {where for where, _ in faults}
            faults += [one for one in faults_in(error, known, quote=cls.quotable) if one[0] not in explained]
            raise refuse(faults) from None
        if faults:
            raise refuse(faults)
        return made


def nearest_key(name: str, known: Sequence[str]) -> str | None:
    """The known key that `name` is most likely a misspelling of."""
    return next(iter(difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1)), None)


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def faults_in(error: ValidationError, document: object, *, quote: bool = False) -> list[Fault]:
    """Each fault that validating `document` found, with its cause and fix in plain words.

    Without `quote` no text of the document is repeated, since it may be a secret.
    """
    found = [(_real_path(one, document), one) for one in error.errors(include_url=False)]
    # A value that may take two forms fails both. The form that got furthest is the one that was meant.
    covered = {path[:length] for path, _ in found for length in range(len(path))}
    faults = []
    for path, one in found:
        if one["type"] == _REFUSED or path not in covered:
            faults.append((path, _cause(one, quote)))
            covered.add(path)
    return faults


def describe(where: KeyPath, cause: str) -> str:
    """A fault as it is shown: `key.path: cause. Fix.` A validator's cause may lack its subject and stop."""
    cause = re.sub("^(?=must )", "this ", cause if cause.endswith((".", "?")) else f"{cause}.")
    if not where:
        return cause
    return f"{dotted(where)} {cause}" if cause.startswith("has ") else f"{dotted(where)}: {cause}"


def describe_in(file: object, line: int | None, where: KeyPath, cause: str) -> str:
    return f"{file}{f':{line}' if line else ''}: {describe(where, cause)}"


def refuse(faults: Sequence[Fault]) -> ValidationError:
    """The exception with which a validator reports several faults, or one further down."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError(_REFUSED, "{cause}", {"cause": cause}), loc=where, input=None
        )
        for where, cause in faults
    ]
    return ValidationError.from_exception_data("configuration", details)


def damage(error: ValidationError, *within: str) -> str:
    """The first fault in a file that a program wrote, as `key.path: cause`."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, (*within, *first['loc']))) or 'the document'}: {first['msg']}"


def _real_path(error: ErrorDetails, document: Any) -> KeyPath:
    """The fault's place, less the names that pydantic gives to the members of a union."""
    if error["type"] == _REFUSED:
        return error["loc"]
    path: list[str | int] = []
    for part in error["loc"]:
        in_list = isinstance(document, list | tuple) and isinstance(part, int) and part < len(document)
        if in_list or (isinstance(document, Mapping) and part in document):
            document = document[part]
            path.append(part)
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _cause(error: ErrorDetails, quote: bool) -> str:
    kind, message = error["type"], error["msg"]
    if kind in (_REFUSED, "value_error"):
        return message.removeprefix("Value error, ")
    if kind == "missing":
        return "this key is required. Add it."
    value = error["input"]
    shown = quote or isinstance(value, int | float | None)
    given = "empty" if value is None else shortened(repr(value), 57)
    if kind in _WANTED:
        given = given if shown else _KINDS.get(type(value), f"a {type(value).__name__}")
        return f"it is {given}. Make it {_WANTED[kind]}."
    rule = re.sub("^(input|list|tuple|string) ", "it ", message[0].lower() + message[1:])
    rule = rule.replace(" after validation", "")
    return f"it is {given}, but {rule}." if shown else f"{rule}."
