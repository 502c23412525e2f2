"""The table of a table task: a CSV or JSONL file in which each row is a task of its own."""

import csv
import hashlib
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.bundle.record import TableConfig
from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import parse_json, read_text

# The row, as the tests and the solution find it in their folders.
ROW_FILE = "row.json"
_SEPARATORS = ",;\t"
# `{{ column }}`. After a backslash it is plain text.
_PLACEHOLDER = re.compile(r"(\\?)(\{\{([^{}\n]*)\}\})")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}([. \xa0\u202f]\d{3})+),\d+")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_THOUSANDS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")

# A row's values by column, and the line on which it starts.
_Line = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class Row:
    id: str
    question: str
    answer: str
    # Every column that has a value in this row, by its name in lower case.
    columns: Mapping[str, Any]
    # Those other than the id, the question and the answer.
    metadata: Mapping[str, Any]

    @property
    def question_hash(self) -> str:
        return hashlib.sha256(self.question.encode()).hexdigest()[:16]

    def to_json(self) -> bytes:
        return json.dumps({"id": self.id, "answer": self.answer, "columns": self.columns}, indent=2).encode()

    def fill(self, template: str) -> str:
        """The template with this row's values. They are put in as they are, and never read as a template."""
        return _PLACEHOLDER.sub(
            lambda match: match[2] if match[1] else _text(self.columns.get(column_name(match[3]))), template
        )


@dataclass(frozen=True, eq=False)
class TaskTable:
    file: Path
    config: TableConfig
    columns: tuple[str, ...]
    # By id, in the file's order.
    rows: Mapping[str, Row]

    def check_template(self, file: Path) -> None:
        """Refuse an instruction that names no column, an unknown one, or the answer."""
        text = read_text(file)
        used = [match for match in _PLACEHOLDER.finditer(text) if not match[1]]
        for match in used:
            name = column_name(match[3])
            if name == column_name(self.config.answer):
                fault = "would show the agent the answer. Remove it."
            elif name not in self.columns:
                fault = (
                    f"is no column of {self.file.name}. Name one of {', '.join(self.columns)}, "
                    "or put a backslash before it to keep it as text."
                )
            else:
                continue
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(f"{file}:{line}: {match[2]} {fault}")
        if not used and file.parent == self.file.parent:
            example = "{{ " + self.config.question + " }}"
            raise InputError(f"{file}: it names no column, so all rows would ask the same. Add {example}.")


def column_name(name: str) -> str:
    return " ".join(name.split()).lower()


def read_table(file: Path, config: TableConfig) -> TaskTable:
    text = read_text(file, limits.CASE_FILE_BYTES)
    question, answer = column_name(config.question), column_name(config.answer)
    if question == answer or answer == column_name(config.id or "id"):
        raise InputError(f"{file}: the column {answer} would show the agent the answer. Name another one.")
    wanted = [question, answer, *([column_name(config.id)] if config.id else [])]
    if file.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        lines, separator = list(_json_lines(text, file)), None
        columns = list(dict.fromkeys(name for _, values in lines for name in values))
    else:
        columns, lines, separator = _csv_lines(text, file, wanted)
    if not lines:
        raise InputError(f"{file} has no rows. Add one for each question.")
    limits.TRIALS.check(len(lines), f"{file}, with {len(lines):,} rows,")
    identifier = column_name(config.id or "id")
    required = dict.fromkeys([*wanted, *([identifier] if identifier in columns else [])])
    rows: dict[str, Row] = {}
    seen_on: dict[str, int] = {}
    for number, (line, given) in enumerate(lines, 1):
        where = f"{file}:{line}"
        values = {name: value for name, value in given.items() if _text(value).strip()}
        for name in required:
            if name not in given and separator is None:
                raise _no_column(where, name, list(given))
            if name not in values:
                raise InputError(f"{where}: this row's {name} is empty. Fill it in, or remove the row.")
        row_id = _text(values.get(identifier, number)).strip()
        if not row_id.isprintable():
            raise InputError(f"{where}: the id {row_id!r} has a character that does not print. Remove it.")
        if seen_on.setdefault(row_id, line) != line:
            raise InputError(f"{where}: the id {row_id!r} is also on line {seen_on[row_id]}. Change one.")
        expected = _with_decimal_point(_text(values[answer]).strip(), config, separator, where)
        metadata = {name: value for name, value in values.items() if name not in required}
        rows[row_id] = Row(row_id, _text(values[question]), expected, values, metadata)
    return TaskTable(file, config, tuple(columns), rows)


def _text(value: object) -> str:
    # pandas writes NaN for a value that is missing.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _no_column(where: str, name: str, columns: list[str]) -> InputError:
    return InputError(
        f"{where}: there is no column {name!r}, only {', '.join(map(repr, columns[:20])) or 'none'}. Add it, "
        "or name another: with --question, --answer or --id, or under table in record.yaml. "
        "Nothing may stand above a CSV file's header."
    )


def _with_decimal_point(answer: str, config: TableConfig, separator: str | None, where: str) -> str:
    """A spreadsheet that saves semicolons also writes 3.5 as 3,5, which could be a list as well."""
    has_comma = _DECIMAL_COMMA.fullmatch(answer)
    if config.decimal == "," and (has_comma or _THOUSANDS_POINT.fullmatch(answer)):
        return re.sub(r"[.\s]", "", answer).replace(",", ".")
    if has_comma and separator == ";" and not config.decimal and not _THOUSANDS_COMMA.fullmatch(answer):
        raise InputError(
            f"{where}: the answer {answer} may have a decimal comma. Name the table's decimal mark, "
            '"," or ".": with --decimal, or as decimal under table in record.yaml.'
        )
    return answer


def _json_lines(text: str, file: Path) -> Iterator[_Line]:
    for line, written in enumerate(text.split("\n"), 1):
        if not written.strip():
            continue
        where = f"{file}:{line}"
        if not written.lstrip().startswith("{"):
            raise InputError(f"{where}: this is not a JSON object. Write one whole object on each line.")
        try:
            values = parse_json(written, where)
        except InputError as error:
            raise InputError(str(error).replace(f"{where}:1:", f"{where}:", 1)) from None
        if re.search("[\0\ud800-\udfff]", "".join(map(_text, values.values()))):
            raise InputError(f"{where}: this row has a NUL or half of a surrogate pair. Remove it.")
        yield line, dict(zip(_column_names(list(values), where), values.values(), strict=True))


def _column_names(written: list[str], where: str) -> list[str]:
    names, seen = list(map(column_name, written)), set()
    for name in filter(None, names):
        if name in seen:
            raise InputError(f"{where}: the column {name!r} appears twice. Rename one.")
        seen.add(name)
    return names


def _csv_lines(text: str, file: Path, wanted: list[str]) -> tuple[list[str], list[_Line], str]:
    """The columns, the rows, and the separator: the one under which the header has most of `wanted`."""
    # Excel reads the separator from such a first line.
    text = re.sub(r"\Asep=.\n", "\n", text)
    first = next((line for line in io.StringIO(text) if line.strip(f'{_SEPARATORS} "\n')), "")
    headers = {one: [column_name(name.strip(' "\n')) for name in first.split(one)] for one in _SEPARATORS}
    separator = max(headers, key=lambda one: (len({*wanted} & {*headers[one]}), len(headers[one])))
    records = _csv_records(text, file, separator)
    line, header = next(records, (1, []))
    names = _column_names(header, f"{file}:{line}")
    for name in wanted:
        if name not in names:
            raise _no_column(f"{file}:{line}", name, list(filter(None, names)))
    width = max(index for index, name in enumerate(names, 1) if name)
    lines = []
    for line, cells in records:
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{file}:{line}: this row has more values than the header has columns. "
                f"Put double quotes round a value that has {separator!r} in it."
            )
        lines.append((line, {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name}))
    return list(filter(None, names)), lines, separator


def _csv_records(text: str, file: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, and its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file}:{line}: this is not valid CSV: {error}. "
            "Close each quoted value, and double a quote in one."
        ) from None
