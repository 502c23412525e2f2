"""`record.yaml`, what a task's author claims about it: its keys, and reading it."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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
    Problem,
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


def _reference(path: str) -> str:
    if path.startswith("/"):
        return _container_path(path)
    if ".." in path.split("/") or "\0" in path or not path.strip("/."):
        raise ValueError(f"{path!r} is no file of the bundle. Write a path such as environment/report.txt")
    return posixpath.normpath(path)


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


class Criterion(Metric):
    name: Text = Field(description="The name of the metric that it gives.")
    step: str | None = Field(None, description="The step whose work is judged. Default: the last.")
    question: NonBlank = Field(description="Asked of the answer. Yes is 1, and no is 0.")
    scale: Annotated[StrictInt, Field(ge=1, le=100)] | None = Field(
        None, description="Ask for a whole number from 0 to this, and not for yes or no."
    )


class JudgeConfig(RecordModel):
    files: tuple[ContainerPath, ...] = Field((), description="The agent's files or folders that it reads.")
    reply: bool = Field(False, description="Whether it reads the agent's final reply.")
    references: tuple[Annotated[str, AfterValidator(_reference)], ...] = Field(
        (), description="What it may trust: files of the bundle, or full paths of delivered files."
    )
    criteria: tuple[Criterion, ...] = Field(min_length=1, description="Each is a question, and a metric.")
    max_bytes: Annotated[StrictInt, Field(ge=1, le=10_000_000)] = Field(
        50_000, description="A longer answer scores 0."
    )
    repeats: Annotated[StrictInt, Field(ge=2, le=100)] = Field(
        5, description="How often runner validate has one answer judged."
    )
    tolerance: Fraction = Field(0.1, description="The most that it may disagree with itself over those.")

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if not (self.files or self.reply):
            raise ValueError("it has nothing to read. List the agent's files under files, or set reply: true")
        return self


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
    metrics: tuple[Metric, ...] = Field((), description="Their weights, with the criteria's, sum to 1.")
    judge: JudgeConfig | None = Field(None, description="Has a model answer questions about the work.")
    traps: tuple[Trap, ...] = ()
    anti_gaming: str = ""
    oracle_notes: str = ""
    waivers: tuple[Waiver, ...] = ()

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return self.judge.criteria if self.judge else ()

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        """All that the score is made of: the tests' metrics, and the judge's."""
        return (*self.metrics, *self.criteria)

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
    *(f"judge.criteria.{key}" for key in ("name", "step", "question")),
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
        record = Record.model_validate(document)
    except ValidationError as error:
        raise refusal(*first_fault(error, document)) from None
    if fault := _judge_fault(record):
        raise refusal(*fault)
    return record


def record_faults(record: Record, steps: Sequence[str], text: str, file: Path) -> Iterator[Notice]:
    lists: dict[KeyPath, Sequence[Input | Output | Metric]] = {
        ("inputs",): record.inputs,
        ("outputs",): record.outputs,
        ("metrics",): record.metrics,
        ("judge", "criteria"): record.criteria,
    }
    for key, entries in lists.items():
        for index, entry in enumerate(entries):
            if entry.step is not None and entry.step not in steps:
                path = (*key, index, "step")
                message = f"{dotted(path)}: the task has no step named {entry.step!r}."
                fix = f"Name one of: {', '.join(steps)}."
                yield Notice("unknown-step", file, yaml_line(text, path), message, fix, fatal=True)
    total = math.fsum(metric.weight for metric in record.all_metrics)
    if record.all_metrics and abs(total - 1) > TOLERANCE:
        key = ("judge", "criteria") if record.judge else ("metrics",)
        whose = ", with those under metrics," if record.judge and record.metrics else ""
        message = (
            f"{dotted(key)}: the weights{whose} sum to {total:.10g}, so a perfect trial would not score 1."
        )
        fix = "Make the weights sum to 1."
        yield Notice("weights-sum", file, yaml_line(text, key), message, fix, fatal=True)


def _judge_fault(record: Record) -> Problem | None:
    names = {metric.name for metric in record.metrics}
    for index, criterion in enumerate(record.criteria):
        if criterion.name in names:
            return (
                "judge",
                "criteria",
                index,
                "name",
            ), f"{criterion.name!r} is already a metric. Rename one."
        names.add(criterion.name)
    trusted = {one.path for one in record.inputs} - {one.path for one in record.outputs}
    for index, path in enumerate(record.judge.files if record.judge else ()):
        if path in trusted:
            fix = "Move it to references, or list it under outputs too."
            return ("judge", "files", index), f"{path} is an input, which the agent could rewrite. {fix}"
    return None


def _with_steps(record: Record, last: str) -> Record:
    def filled(entries: Sequence[Output | Metric]) -> tuple[Output | Metric, ...]:
        return tuple(entry.model_copy(update={"step": entry.step or last}) for entry in entries)

    judge = record.judge and record.judge.model_copy(update={"criteria": filled(record.criteria)})
    return record.model_copy(
        update={"outputs": filled(record.outputs), "metrics": filled(record.metrics), "judge": judge}
    )
