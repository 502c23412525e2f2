"""Turning templates into HTML. Every value is escaped, so anyone's text stays text."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from runner.common.text import count, printable
from runner.grading.scoring import reaches
from runner.report import tables

HERE = Path(__file__).parent
STATIC = HERE / "static"
PAGE_SIZE = 100
LONGEST_TEXT = 20_000

Item = TypeVar("Item")


class Query(dict[str, list[str]]):
    """The parameters of a request."""

    def one(self, name: str) -> str:
        return self.get(name, [""])[-1]

    def finds(self, text: str) -> bool:
        """Whether the text has what was typed in the page's search box."""
        return self.one("q").strip().casefold() in text.casefold()

    def link(self, route: str, **changes: object) -> str:
        """The address of `route` with these parameters, some of them changed."""
        return url(route, **{**self, **changes})


@dataclass(frozen=True)
class Page(Generic[Item]):
    """A slice of a long list."""

    rows: Sequence[Item]
    number: int
    last: int
    total: int


def paged(items: Sequence[Item], wanted: str, size: int = PAGE_SIZE) -> Page[Item]:
    last = max(1, -(-len(items) // size))
    number = min(max(int(wanted[:9]), 1), last) if wanted.isdecimal() else 1
    return Page(items[(number - 1) * size : number * size], number, last, len(items))


def url(route: str, /, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{route}?{urlencode(given, doseq=True, errors='surrogateescape')}".rstrip("?")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def _pretty(value: object, indent: int | None = 2) -> str:
    """The value as text or JSON. Of a long one, the start and the end."""
    text = value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False)
    if len(text) <= LONGEST_TEXT:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[... {len(text) - LONGEST_TEXT:,} characters left out ...]\n{text[-half:]}"


def _seconds(value: float | None) -> str:
    if value is None:
        return tables.NOTHING
    if value < 1:
        return f"{value * 1000:.0f} ms"
    if value < 120:
        return f"{value:.1f} s"
    return f"{value / 60:.1f} min" if value < 7200 else f"{value / 3600:.1f} h"


def _size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    return f"{size / 1024:.1f} KiB" if size < 1 << 20 else f"{size / (1 << 20):,.1f} MiB"


def _moment(value: datetime | None) -> str:
    return f"{value.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if value else tables.NOTHING


def _percent(fraction: float) -> str:
    return f"{min(max(fraction, 0), 1) * 100:.2f}%"


def _heat(value: float | None) -> str:
    """The class that colours a cell. Only a full score has the last one, and only a zero the first."""
    if value is None:
        return "heat-none"
    return f"heat-{0 if value <= 0 else 5 if reaches(value, 1) else 1 + int(value * 4)}"


def _tone(score: float | None, status: str) -> str:
    """The class of the badge of a trial or a step. Only a full score is green."""
    if status != "graded":
        return status
    return "good" if reaches(score, 1) else "plain"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([HERE / "templates", STATIC]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.globals.update(url=url, standalone=False, live=False)
    environment.filters.update(
        figure=tables.figure, span=tables.span, denominator=tables.denominator, dollars=tables.dollars,
        whole=tables.whole, counted=count, pretty=_pretty, seconds=_seconds, size=_size,
        moment=_moment, percent=_percent, heat=_heat, tone=_tone,
    )  # fmt: skip
    return environment
