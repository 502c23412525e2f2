"""Writing GitHub-flavoured Markdown in which anyone's text stays text, and cannot change the layout."""

import re
from collections.abc import Iterable, Sequence

from runner.common.text import printable

# An underscore inside a word is plain, and a dollar sign before a digit is a price.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#@]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])")


def inline(value: object) -> str:
    """The value on one line, with its markup escaped. None is empty."""
    line = " ".join(printable("" if value is None else value).split())
    return _MARKUP.sub(r"\\\g<0>", line)


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text)}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int | None = None) -> str:
    """The columns after the first `text_columns` hold numbers, and are set to the right."""
    left = len(header) if text_columns is None else text_columns
    rule = ["---" if position < left else "--:" for position in range(len(header))]
    return "\n".join(f"| {' | '.join(map(inline, line))} |" for line in [header, rule, *rows])
