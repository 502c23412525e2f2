"""The keys of `record.yaml`: what a task's author claims about it."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, ValidationInfo, field_validator, model_validator

from runner.bundle.config import folder_name
from runner.common.strict import Fault, Fraction, NonBlank, Section, Text, refuse

_UNCLEAR_GATE = "it is unclear what this gate does. Write gate: {cap: 0}, or remove the key"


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


class RecordModel(Section):
    quotable = True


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

    @classmethod
    def left_empty(cls, key: str, context: None) -> Iterator[Fault]:
        if key == "gate":
            yield (key,), _UNCLEAR_GATE

    @classmethod
    def prepare(cls, data: dict[str, Any], context: None) -> Iterator[Fault]:
        if isinstance(data.get("gate"), bool):
            yield ("gate",), _UNCLEAR_GATE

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

    @model_validator(mode="after")
    def _judge_fits(self) -> Self:
        names = {metric.name for metric in self.metrics}
        for index, criterion in enumerate(self.criteria):
            if criterion.name in names:
                cause = f"{criterion.name!r} is already a metric. Rename one"
                raise refuse([(("judge", "criteria", index, "name"), cause)])
            names.add(criterion.name)
        trusted = {one.path for one in self.inputs} - {one.path for one in self.outputs}
        for index, path in enumerate(self.judge.files if self.judge else ()):
            if path in trusted:
                cause = f"{path} is an input, which the agent could rewrite."
                fix = "Move it to references, or list it under outputs too."
                raise refuse([(("judge", "files", index), f"{cause} {fix}")])
        return self
