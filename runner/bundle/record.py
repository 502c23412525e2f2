"""`record.yaml`, what a task's author claims about it: its keys, and reading it."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    StrictInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from runner.bundle.config import folder_name
from runner.bundle.notices import Notice
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.limits import TOLERANCE
from runner.common.strict import (
    Fraction,
    KeyPath,
    NonBlank,
    StrictModel,
    Text,
    dotted,
    first_fault,
    unknown_keys,
    yaml_line,
)


def _container_path(path: str) -> str:
    if not path.startswith("/") or ".." in path.split("/") or "\0" in path or not path.strip("/."):
        raise ValueError(f"{path!r} is not a full path. Write one such as /app/output/answer.csv")
    return "/" + posixpath.normpath(path).lstrip("/")


def _library(name: str) -> str:
    name = name.removesuffix("/")
    if not re.fullmatch(r"(verifiers|oracles)(/\w[\w.-]*)+", name):
        raise ValueError(f"{name!r} is not allowed. Name a folder under verifiers/ or oracles/")
    return name


def _beside_record(name: str) -> str:
    # The bundle's folders are copied into sandboxes, and the table has every answer.
    if not re.fullmatch(r"[^/\0]+", name):
        raise ValueError(f"{name!r} is not a plain file name. Keep the table beside record.yaml")
    return name


ContainerPath = Annotated[str, AfterValidator(_container_path)]


class RecordModel(StrictModel):
    @model_validator(mode="before")
    @classmethod
    def _skip_empty(cls, table: Any) -> Any:
        """In YAML, a key with nothing after it is how people leave a thing out."""
        if not isinstance(table, dict):
            return table
        return {key: value for key, value in table.items() if value is not None or key == "gate"}


class Input(RecordModel):
    path: ContainerPath
    format: str = ""
    step: str | None = Field(None, description="The step that delivers it. Default: the first.")
    note: str = ""


class Output(RecordModel):
    path: ContainerPath
    format: str = ""
    step: str | None = Field(None, description="The step that writes it. Default: the last.")
    note: str = ""


class Gate(RecordModel):
    threshold: Fraction = 1
    cap: Fraction = Field(0, description="The most that a trial scores with the metric under its threshold.")


class Metric(RecordModel):
    name: Text = Field(description="Its key in reward.json.")
    weight: Fraction
    step: str | None = Field(None, description="The step whose verifier reports it. Default: the last.")
    gate: Gate | None = None
    check: str = ""

    @field_validator("gate", mode="before")
    @classmethod
    def _gate_is_spelt_out(cls, gate: object) -> object:
        if gate is None or isinstance(gate, bool):
            raise ValueError("it is unclear what this gate does. Write gate: {cap: 0}, or remove the key")
        return gate

    @field_validator("name")
    @classmethod
    def _not_the_score(cls, name: str) -> str:
        if name == "reward":
            raise ValueError("the key 'reward' holds the score itself. Give the metric another name")
        return name


class Trap(RecordModel):
    name: Annotated[str, AfterValidator(folder_name)] = Field(description="Its folder under traps/.")
    note: str = ""
    min_loss: Fraction = Field(0.1, description="The least score that falling into it must cost.")


class Waiver(RecordModel):
    id: Text = Field(description="The id of a finding of runner review.")
    reason: Annotated[str, Field(pattern=r"\S")]
    file: str | None = Field(None, description="Waive it only in this file of the bundle.")


class TableConfig(RecordModel):
    file: Annotated[str, AfterValidator(_beside_record)] = Field(description="A CSV or JSONL file.")
    question: NonBlank = Field("question", description="The column with the question.")
    answer: NonBlank = Field("answer", description="The column that the agent never sees.")
    id: NonBlank | None = Field(None, description="Default: the column id, else each row's number.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark in the answers.")


class Record(RecordModel):
    """What a task's author claims about it."""

    title: str = ""
    uses: tuple[Annotated[str, AfterValidator(_library)], ...] = Field(
        (), description="Shared folders under verifiers/ or oracles/."
    )
    seeds: tuple[Annotated[StrictInt, Field(ge=0)], ...] = Field(
        (0, 1, 2, 3, 4), min_length=1, description="The oracle must score 1.0 on each."
    )
    table: TableConfig | None = Field(None, description="Makes each row of a file a task.")
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    metrics: tuple[Metric, ...] = Field((), description="Their weights sum to 1.")
    traps: tuple[Trap, ...] = ()
    anti_gaming: str = ""
    oracle_notes: str = ""
    waivers: tuple[Waiver, ...] = ()

    @field_validator("uses", "seeds", "metrics", "traps")
    @classmethod
    def _distinct(cls, entries: tuple[Any, ...], info: ValidationInfo) -> tuple[Any, ...]:
        for name, times in Counter(getattr(entry, "name", entry) for entry in entries).items():
            if times > 1:
                raise ValueError(f"{name!r} appears {times} times in {info.field_name}. Keep one")
        return entries


# These hold text, even where it looks like a number or like true or false.
TEXT_KEYS = {
    "title",
    *(f"table.{key}" for key in TableConfig.model_fields),
    *(f"{kind}.{key}" for kind in ("inputs", "outputs", "metrics", "traps") for key in ("name", "step")),
}


def read_record(file: Path, steps: Sequence[str]) -> tuple[Record, list[Notice]]:
    """The record, in which every metric and output names its step."""
    from runner.common.yaml_files import parse_yaml

    text = read_text(file)
    record = check_record(parse_yaml(text, file, text_keys=TEXT_KEYS), text, file)
    return _with_steps(record, steps[-1]), list(record_faults(record, steps, text, file))


def check_record(document: object, text: str, file: Path) -> Record:
    def refusal(path: KeyPath, cause: str) -> InputError:
        line = yaml_line(text, path)
        where = f"{file}:{line}" if line else f"{file}"
        return InputError(f"{where}: {dotted(path) or 'the record'}: {cause}")

    document = {} if document is None else document
    for key in unknown_keys(Record, document):
        advice = f"Did you mean {key.nearest}?" if key.nearest else f"Use one of {', '.join(key.known)}."
        raise refusal(key.path, f"this key is unknown. {advice}")
    try:
        return Record.model_validate(document)
    except ValidationError as error:
        raise refusal(*first_fault(error, document)) from None


def record_faults(record: Record, steps: Sequence[str], text: str, file: Path) -> Iterator[Notice]:
    for kind in ("inputs", "outputs", "metrics"):
        for index, entry in enumerate(getattr(record, kind)):
            if entry.step is not None and entry.step not in steps:
                path = (kind, index, "step")
                message = f"{dotted(path)}: the task has no step named {entry.step!r}."
                fix = f"Name one of: {', '.join(steps)}."
                yield Notice("unknown-step", file, yaml_line(text, path), message, fix, fatal=True)
    total = math.fsum(metric.weight for metric in record.metrics)
    if record.metrics and abs(total - 1) > TOLERANCE:
        message = f"metrics: the weights sum to {total:.10g}, so a perfect trial would not score 1."
        fix = "Make the weights sum to 1."
        yield Notice("weights-sum", file, yaml_line(text, ("metrics",)), message, fix, fatal=True)


def _with_steps(record: Record, last: str) -> Record:
    filled = {
        kind: tuple(entry.model_copy(update={"step": entry.step or last}) for entry in getattr(record, kind))
        for kind in ("outputs", "metrics")
    }
    return record.model_copy(update=filled)
