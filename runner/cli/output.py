"""Printing. Results go to standard output; progress and warnings go to standard error."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from runner.common.errors import InputError
from runner.common.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from runner.report import tables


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


def print_table(out: "Console", part: "tables.Table") -> None:
    """Print one of a report's tables. Rich's own take a millisecond a row, and fold paths."""
    from rich.cells import cell_len

    def one_line(text: str) -> str:
        # A line break in a name could forge a row.
        return printable(text).replace("\n", "\\n").replace("\t", " ")

    def aligned(row: list[str]) -> str:
        gaps = (" " * (width - cell_len(text)) for width, text in zip(widths, row, strict=False))
        cells = (row[at] + gap if at < part.text_columns else gap + row[at] for at, gap in enumerate(gaps))
        return "  ".join(cells).rstrip()

    header, *rows = ([one_line(text) for text in row] for row in (part.header, *part.rows))
    columns = len(header) - part.path_columns
    widths = [max(cell_len(row[at]) for row in (header, *rows)) for at in range(columns)]
    out.print(cell(f"\n{one_line(part.title)}", "bold cyan"), soft_wrap=True)
    out.print(cell(aligned(header), "bold"), soft_wrap=True)
    rule = "-" if out.options.ascii_only else "─"
    out.print(rule * min(out.width, sum(widths) + 2 * (columns - 1)), soft_wrap=True)
    for row in rows:
        below = (f"  {name}: {text}" for name, text in zip(header[columns:], row[columns:], strict=True))
        print(aligned(row), *below, sep="\n", file=out.file)
    if part.note:
        out.print(cell(part.note, "dim"), soft_wrap=True)


def short_path(path: object) -> str:
    """The path from the current folder, if it is below that."""
    return str(path).removeprefix(os.getcwd() + os.sep)


def note(message: object) -> None:
    sys.stderr.write(f"{printable(message)}\n")
    sys.stderr.flush()


def warn(message: object) -> None:
    note(f"warning: {message}")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_file(text: str) -> None:
    """Print the text of a file, such as Markdown, which is UTF-8 whatever the locale."""
    sys.stdout.buffer.write(text.encode())


@contextmanager
def writing_to(output: Path) -> Iterator[None]:
    """Turn a failure to write the file that -o names into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Choose another with -o.") from None
