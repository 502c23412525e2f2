"""Reading `record.yaml`, and fitting it to the task's steps."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from runner.bundle.lines import yaml_line
from runner.bundle.notices import Notice
from runner.bundle.record import Record
from runner.bundle.strict import KeyPath, dotted, first_fault, unknown_keys
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.limits import TOLERANCE


def read_record(file: Path, steps: Sequence[str]) -> tuple[Record, list[Notice]]:
    """The record, in which every metric and output names its step."""
    from runner.common.yaml_files import parse_yaml

    text = read_text(file)
    record = check_record(parse_yaml(text, file), text, file)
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
