"""Python functions as tools: finding them, describing them to a model, and calling them."""

import copy
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from runner.agents.loop import Tool, ToolCrashed, ToolError
from runner.agents.tools import builtin
from runner.agents.tools.user_code import UserCode, awaited, describe_exception
from runner.common.deadline import Deadline

DOCUMENT = "document"


class FunctionTool:
    """A user's function, with the JSON Schema of its parameters."""

    def __init__(self, name: str, function: Callable[..., Any], description: str | None = None) -> None:
        self.name = name
        self.function = function
        self.description = description or inspect.getdoc(function) or name
        self._signature = inspect.signature(function)
        self._named = {
            name: parameter
            for name, parameter in self._signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self._types = {name: _adapter(parameter, function) for name, parameter in self._named.items()}
        self._schemas = {hidden: self._schema(hidden) for hidden in (False, True)}

    @property
    def needs_document(self) -> bool:
        """Whether it is a `lookup` that reads the case's document: the built-in one, or a user's own."""
        return DOCUMENT in self._named and "lookup" in (self.name, getattr(self.function, "__name__", ""))

    def hides_document(self, document: Any) -> bool:
        return DOCUMENT in self._named and (document is not None or self.function is builtin.lookup)

    def bind(self, document: Any = None) -> Tool:
        """The tool as one conversation sees it."""
        hidden = self.hides_document(document)

        def run(arguments: dict[str, Any], deadline: Deadline) -> Any:
            # Copies, so that the function cannot change what is recorded, or what the next call sees.
            given = {name: self._convert(name, value) for name, value in copy.deepcopy(arguments).items()}
            if hidden:
                given[DOCUMENT] = copy.deepcopy(document)
            return deadline.run(lambda: self._call(given))

        return Tool(self.name, self.description, self._schemas[hidden], run)

    def _call(self, given: dict[str, Any]) -> Any:
        leading = [name for name, item in self._named.items() if item.kind is item.POSITIONAL_ONLY]
        positional = [given.pop(name) for name in leading if name in given]
        try:
            self._signature.bind(*positional, **given)
        except TypeError as error:
            raise ToolError(describe_exception(error)) from None
        try:
            value = awaited(self.function(*positional, **given))
            return json.loads(to_json(value, fallback=str, inf_nan_mode="strings"))
        except BaseException as error:
            raise ToolCrashed(describe_exception(error)) from None

    def _convert(self, name: str, value: Any) -> Any:
        """An argument as its annotated type, such as a date. One that does not convert is passed as it is."""
        if name not in self._types or isinstance(value, bool):
            return value
        try:
            converted = self._types[name].validate_python(value)
        except ValidationError:
            return value
        except Exception as error:
            raise ToolCrashed(describe_exception(error)) from None
        return value if type(value) is int and type(converted) is float else converted

    def _schema(self, hide_document: bool) -> dict[str, Any]:
        shown = [name for name in self._named if not (hide_document and name == DOCUMENT)]
        each, shared = TypeAdapter.json_schemas([(name, "validation", self._types[name]) for name in shown])
        return {
            "type": "object",
            "properties": {name: _simplify(each[name, "validation"]) for name in shown},
            "required": [name for name in shown if self._named[name].default is inspect.Parameter.empty],
            **shared,
        }


def _adapter(parameter: inspect.Parameter, function: Callable[..., Any]) -> TypeAdapter[Any]:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    try:
        # One at a time, since a hint that is imported only for type checkers must not spoil the others.
        if isinstance(hint, str):
            hint = eval(hint, getattr(inspect.unwrap(function), "__globals__", {}))
        adapter: TypeAdapter[Any] = TypeAdapter(hint)
        adapter.json_schema()
    except (NameError, AttributeError, SyntaxError, TypeError, PydanticUserError):
        return TypeAdapter(Any)
    return adapter


def _simplify(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop `integer` from a choice that has `number`, since small models do better without it."""
    if {"type": "number"} not in schema.get("anyOf", ()):
        return schema
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    choices = [choice for choice in schema["anyOf"] if choice != {"type": "integer"}]
    return {**rest, **(choices[0] if len(choices) == 1 else {"anyOf": choices})}


def find_tool(
    code: UserCode,
    name: str,
    function: str | None = None,
    file: str | None = None,
    description: str | None = None,
) -> FunctionTool:
    """Find a function in `file`, the agent's tool files or the built-in tools. Raises ValueError."""
    function = function or name
    if file is None:
        return FunctionTool(name, _search(code, function), description)
    module = code.file(Path(file))
    if not hasattr(module, function):
        raise ValueError(f"{file} has no function '{function}'")
    if not callable(getattr(module, function)):
        raise ValueError(f"'{function}' in {file} is not callable")
    return FunctionTool(name, getattr(module, function), description)


def _search(code: UserCode, function: str) -> Callable[..., Any]:
    paths = [path for pattern in ("tools.py", "tools/[!.]*.py") for path in sorted(code.folder.glob(pattern))]
    # By identity: a file that imports the function from its neighbour is no second definition.
    hits: dict[int, tuple[Path, Callable[..., Any]]] = {}
    for path in paths:
        if callable(found := getattr(code.file(path), function, None)):
            hits.setdefault(id(found), (path, found))
    if len(hits) > 1:
        places = " and ".join(str(path.relative_to(code.folder)) for path, _ in hits.values())
        raise ValueError(f"'{function}' is defined in {places}. Choose one with 'file'")
    if hits:
        return next(iter(hits.values()))[1]
    if function in builtin.TOOLS:
        return builtin.TOOLS[function]
    raise ValueError(
        f"no function '{function}' in tools.py or tools/*.py of {code.folder}, "
        f"nor among the built-in tools ({', '.join(builtin.TOOLS)}). Name its file with 'file'"
    )
