"""Test cases, their turns and their metrics, as they are written."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo

from runner.agents.agent_file.validation import LoadContext
from runner.agents.tools.builtin import table_rows
from runner.common.strict import Fault, Fraction, Integer, NonBlank, NotNegative, Positive, Section, refuse
from runner.conversations.matchers import Expectation, Matcher

_FLAGS = {
    "equality": ("case_insensitive", "strip_punctuation", "strip_whitespace"),
    "numeric": (
        "absolute_tolerance",
        "relative_tolerance",
        "accept_percent",
        "accept_thousands_separators",
        "ignore_scale_words",
        "extract",
    ),
    "code": ("grader",),
}
SINGLE_TURN_KEYS = ("input", "ground_truth", "expected_tools", "files", "retrieval_context")


class MetricConfig(Section):
    derived = ("function",)
    unsupported = ("model", "retry_on_failure", "timeout_ms", "scale", "custom_prompt")

    type: Literal["standard", "code"] = "standard"
    name: NonBlank = ""
    enabled: bool = True
    threshold: Fraction | None = None
    fail_on_error: bool = False
    metric: Literal["equality", "numeric"] | None = None

    case_insensitive: bool = False
    strip_punctuation: bool = False
    strip_whitespace: bool = False

    absolute_tolerance: NotNegative = 1e-6
    relative_tolerance: NotNegative = 0
    accept_percent: bool = False
    accept_thousands_separators: bool = False
    ignore_scale_words: bool = True
    extract: Literal["auto", "strict"] = "auto"

    grader: str | None = None
    function: Callable[..., Any] | None = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        kind = "code" if data.get("type") == "code" else str(data.get("metric", ""))
        if data.get("type", "standard") not in ("standard", "code"):
            yield ("type",), f"metric type '{data['type']}' is not supported. Use 'standard' or 'code'"
        elif kind in _FLAGS:
            foreign = [key for other, keys in _FLAGS.items() if other != kind for key in keys]
            for key in [*foreign, *(["metric"] if kind == "code" else [])]:
                if key in data:
                    yield (key,), f"does not apply to a metric of the kind '{kind}'"
            data.setdefault("name", str(data.get("grader", kind)).rpartition(":")[2] or kind)
            if kind == "code":
                yield from _import_grader(data, context)
        elif kind:
            yield ("metric",), f"metric '{kind}' is not supported. Use 'equality', 'numeric' or a code grader"
        elif not (data.get("enabled") is False and "name" in data):
            yield ("metric",), "is required. For a grader, write 'type: code'"


def _import_grader(data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
    reference = str(data.get("grader", ""))
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", reference):
        yield ("grader",), f"must be written as 'package.module:callable', not '{reference}'"
        return
    module, _, name = reference.partition(":")
    try:
        function = getattr(context.code.module(module), name, None)
        if not callable(function):
            raise ValueError(f"'{module}' has no callable '{name}'")
        _check_signature(function)
        data["function"] = function
    except ValueError as error:
        yield ("grader",), f"grader '{reference}': {error}"


def _check_signature(grader: Callable[..., Any]) -> None:
    try:
        # A decorator may supply arguments of its own, so the outermost signature is the one that counts.
        inspect.signature(grader, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise ValueError(f"must take one argument, the GraderContext ({error})") from None
    except ValueError:
        pass  # Some compiled functions have no signature to check.


def _unique(metrics: list[MetricConfig]) -> list[MetricConfig]:
    names = [metric.name for metric in metrics]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two metrics are named '{repeated[0]}'. Give one another 'name'")
    return metrics


Metrics = Annotated[list[MetricConfig], AfterValidator(_unique)]


def inherit(*levels: Sequence[MetricConfig] | None) -> list[MetricConfig]:
    """The metrics in force, given the agent's list, the case's and the turn's."""
    found: dict[str, MetricConfig] = {}
    for level in levels:
        if level is not None:
            found = {**found, **{metric.name: metric for metric in level}} if level else {}
    return [metric for metric in found.values() if metric.enabled]


class Evaluations(Section):
    unsupported = ("model",)

    metrics: Annotated[Metrics, Field(min_length=1)]


class ExecutionConfig(Section):
    unsupported = ("file_timeout", "download_timeout", "cache_enabled", "cache_dir")

    parallel_test_cases: Annotated[Integer, Field(ge=1)] = 1
    llm_timeout: Positive = 60
    verbose: bool = False
    quiet: bool = False
    tool_name_match: Literal["exact", "substring"] = "exact"


def _matcher(written: Any) -> Matcher:
    try:
        return Matcher.read(written)
    except ValueError as error:
        inner = tuple(written) if isinstance(written, dict) and len(written) == 1 else ()
        raise refuse([(inner, str(error))]) from None


class _WithChecks(Section):
    # Keys that hold a check. One with no value may never have been filled in, so it draws a warning.
    checks: ClassVar[tuple[str, ...]]

    @classmethod
    def left_empty(cls, key: str, context: LoadContext) -> Iterable[Fault]:
        if key in cls.checks:
            context.warn(f"a test case's '{key}' has no value, which counts as leaving it out")
        return ()


class _ExpectedTool(_WithChecks):
    checks = ("args",)

    name: NonBlank
    args: dict[str, Annotated[Any, PlainValidator(_matcher)]] = Field(default_factory=dict)
    count: Annotated[Integer, Field(ge=1)] = 1


def _expectation(written: Any, info: ValidationInfo) -> Expectation:
    if not isinstance(written, str | dict):
        raise ValueError("must be a tool's name, or a mapping with 'name'")
    bare = isinstance(written, str)
    entry = _ExpectedTool.model_validate({"name": written} if bare else written, context=info.context)
    return Expectation(entry.name, entry.args, entry.count, bare)


class CaseFile(Section):
    derived = ("content",)
    unsupported = ("url", "pages", "sheet", "range", "cache")

    path: NonBlank
    type: Literal["text", "csv"]
    description: str | None = None
    content: str = ""

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if data.get("type", "text") not in ("text", "csv"):
            yield ("type",), f"file type '{data['type']}' is not supported. Use 'text' or 'csv'"
        elif isinstance(data.get("path"), str):
            try:
                data["content"] = context.read(data["path"])
            except ValueError as error:
                yield ("path",), str(error)


class _Question(_WithChecks):
    """What a turn and a single-turn case have in common."""

    checks = ("ground_truth", "expected_tools", "evaluations")

    ground_truth: NonBlank | None = None
    expected_tools: list[Annotated[Expectation, PlainValidator(_expectation)]] | None = None
    evaluations: Metrics | None = None
    files: Annotated[list[CaseFile], Field(max_length=10)] = Field(default_factory=list)
    retrieval_context: list[str] | None = None


class Turn(_Question):
    input: NonBlank
    turn_config: dict[str, Any] = Field(default_factory=dict)
    # Moved into `turn_config` at load.
    turn_program: None = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if "turn_program" in data:
            program, config = data.pop("turn_program"), data.get("turn_config", {})
            if isinstance(config, dict) and "turn_program" in config:
                yield (), "has both 'turn_program' and 'turn_config.turn_program'. Keep one"
            elif isinstance(config, dict):
                data["turn_config"] = {**config, "turn_program": program}

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return f"{super().explain_unknown(key)} Data for a grader goes under 'turn_config'."


def _document(document: Any) -> Any:
    if not isinstance(document, str | dict):
        raise ValueError("must be text, or a mapping with 'pre_text', 'table' and 'post_text'")
    if isinstance(document, dict) and not isinstance(document.get("table"), str | None):
        try:
            table_rows(document["table"])
        except ValueError as error:
            raise refuse([(("table",), str(error))]) from None
    return document


class Case(_Question):
    name: NonBlank | None = None
    input: NonBlank | None = None
    turns: Annotated[list[Turn], Field(min_length=1)] | None = None
    document: Annotated[Any, AfterValidator(_document)] = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if "turns" in data:
            yield from (((), f"has both 'turns' and '{key}'") for key in SINGLE_TURN_KEYS if key in data)
        elif "input" not in data:
            yield (), "has neither 'turns' nor 'input'"

    @property
    def all_turns(self) -> list[Turn]:
        return self.turns or [Turn.model_construct(**{key: getattr(self, key) for key in SINGLE_TURN_KEYS})]


def metrics_for(defaults: Sequence[MetricConfig], case: Case, turn: Turn) -> list[MetricConfig]:
    """The metrics that run on a turn, given the agent's."""
    metrics = inherit(defaults, case.evaluations, turn.evaluations)
    return [metric for metric in metrics if metric.type == "code" or turn.ground_truth is not None]
