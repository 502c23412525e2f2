"""Tools that an `agent.yaml` can name without writing a file. The docstrings are shown to the model."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from runner.common.numbers import whole_number


def add(a: float, b: float) -> float:
    """Return a plus b."""
    return _number(a) + _number(b)


def subtract(a: float, b: float) -> float:
    """Return a minus b."""
    return _number(a) - _number(b)


def multiply(a: float, b: float) -> float:
    """Return a times b."""
    return _number(a) * _number(b)


def divide(a: float, b: float) -> float:
    """Return a divided by b."""
    return _number(a) / _number(b)


def greater(a: float, b: float) -> str:
    """Return "yes" if a is greater than b, and otherwise "no"."""
    return "yes" if _number(a) > _number(b) else "no"


def lookup(document: Any, description: str) -> float | None:
    """Return the number in the document's table that a description, such as "2009 net sales", points to.

    Name both the row and the column. Returns null when nothing in the table is like the description.
    """
    if document is None:
        raise ValueError("this test case has no document")
    table = document.get("table") if isinstance(document, Mapping) else None
    header, *rows = (table and not isinstance(table, str) and table_rows(table)) or [[]]
    wanted = _tidy(description)
    best, found = (0, 0), None
    for row in rows:
        for column, cell in zip(header[1:], row[1:], strict=False):
            labels = [label for label in (_tidy(row[0]), _tidy(column)) if label and wanted]
            contained = sum(label in wanted or wanted in label for label in labels)
            likeness = (contained, len(_words(" ".join(labels)) & _words(wanted)))
            if likeness > best and (value := _cell(cell)) is not None:
                best, found = likeness, value
    return found


def _number(value: Any) -> float:
    """The value as a number, even if a model sent text such as "206,588"."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    number = whole_number(str(value))
    if number is None or number.value is None:
        raise ValueError(f"{value!r} is not a number")
    return float(number.value)


def _cell(cell: Any) -> float | None:
    # Filings print a negative number twice: "-2913 ( 2913 )".
    for text in (cell, str(cell).partition("(")[0]):
        try:
            value = _number(text)
        except ValueError:
            continue
        return value if math.isfinite(value) else None
    return None


def _tidy(label: Any) -> str:
    return "" if label is None else " ".join(str(label).casefold().split())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


TOOLS: dict[str, Callable[..., Any]] = {
    tool.__name__: tool for tool in (add, subtract, multiply, divide, greater, lookup)
}


def table_rows(table: Any) -> list[list[Any]]:
    """Header first and labels in column 0, from rows like that or from column -> row -> value."""
    if isinstance(table, list) and all(isinstance(row, list) for row in table):
        return table
    if not isinstance(table, Mapping) or not all(isinstance(column, Mapping) for column in table.values()):
        raise ValueError("must be a list of rows, or a mapping from column label to row label to value")
    labels = dict.fromkeys(label for column in table.values() for label in column)
    rows = [[label, *(column.get(label) for column in table.values())] for label in labels]
    return [["", *table], *rows] if table else []
