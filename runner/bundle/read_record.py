"""Reading `record.yaml`."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from runner.bundle.notices import Notice
from runner.bundle.record import Input, Metric, Output, Record, TableConfig
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.limits import TOLERANCE
from runner.common.strict import KeyPath, describe_in, dotted, faults_in
from runner.common.yaml_files import parse_yaml, yaml_line

# These hold text, even where it looks like a number or like true or false.
TEXT_KEYS = {
    "title",
    *(f"judge.criteria.{key}" for key in ("name", "step", "question")),
    *(f"table.{key}" for key in TableConfig.model_fields),
    *(f"{kind}.{key}" for kind in ("inputs", "outputs", "metrics", "traps") for key in ("name", "step")),
}


def read_record(file: Path, steps: Sequence[str]) -> tuple[Record, list[Notice]]:
    """The record, in which every metric and output names its step."""
    text = read_text(file)
    record = check_record(parse_yaml(text, file, text_keys=TEXT_KEYS), text, file)
    return _with_steps(record, steps[-1]), list(record_faults(record, steps, text, file))


def check_record(document: object, text: str, file: Path) -> Record:
    try:
        return Record.model_validate({} if document is None else document)
    except ValidationError as error:
        path, cause = faults_in(error, document, quote=True)[0]
        raise InputError(describe_in(file, yaml_line(text, path), path or ("the record",), cause)) from None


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


def _with_steps(record: Record, last: str) -> Record:
    def filled(entries: Sequence[Output | Metric]) -> tuple[Output | Metric, ...]:
        return tuple(entry.model_copy(update={"step": entry.step or last}) for entry in entries)

    judge = record.judge and record.judge.model_copy(update={"criteria": filled(record.criteria)})
    return record.model_copy(
        update={"outputs": filled(record.outputs), "metrics": filled(record.metrics), "judge": judge}
    )
