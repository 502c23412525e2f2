"""The Jinja set-up for the templates of scripts and settings."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def templates_in(folder: Path, **filters: Callable[..., Any]) -> Environment:
    """Nothing is escaped, so a value must go through a filter, such as `quote` for the shell."""
    templates = Environment(
        loader=FileSystemLoader(folder),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(quote=lambda value: shlex.quote(str(value)), **filters)
    return templates
