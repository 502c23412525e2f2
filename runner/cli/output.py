"""Printing. Results go to standard output; progress and warnings go to standard error."""

import json
import sys
from typing import TYPE_CHECKING

from runner.common.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup, so that square brackets in anyone's text stay as they are."""
    from rich.console import Console

    # A pipe has no width, and a path folded at column 80 cannot be copied.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def cell(value: object, style: str = "") -> "Text":
    """Anyone's text, made safe for a table or a line."""
    from rich.text import Text

    return Text(printable(value), style=style)


def table(*headers: str, text_columns: int | None = None) -> "Table":
    """An empty table. The columns after the first `text_columns` hold numbers, and are set to the right."""
    from rich import box
    from rich.table import Table

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        numbers = text_columns is not None and index >= text_columns
        made.add_column(cell(header), justify="right" if numbers else "left", overflow="fold")
    return made


def note(message: object) -> None:
    sys.stderr.write(f"{printable(message)}\n")
    sys.stderr.flush()


def warn(message: object) -> None:
    note(f"warning: {message}")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
