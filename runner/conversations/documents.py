"""A case's `document`: text, or a table with text before and after it."""

from collections.abc import Mapping
from typing import Any

from runner.agents.tools.builtin import table_rows


def render(document: str | Mapping[str, Any]) -> str:
    """What the model is shown. Keys of the user's own follow the three that we know."""
    if isinstance(document, str):
        return document
    table = document.get("table") or []
    parts = [
        _prose(document.get("pre_text")),
        table if isinstance(table, str) else _markdown(table_rows(table)),
        _prose(document.get("post_text")),
        *(
            f"{key}: {_prose(value)}"
            for key, value in document.items()
            if key not in ("pre_text", "table", "post_text")
        ),
    ]
    return "\n\n".join(part for part in parts if part.strip())


def _prose(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_prose, value))
    return "" if value is None else str(value)


def _markdown(rows: list[list[Any]]) -> str:
    width = max(map(len, rows), default=0)
    if not width:
        return ""
    cells = [[" ".join(_prose(cell).split()).replace("|", "\\|") for cell in row] for row in rows]
    cells.insert(1, ["---"] * width)
    return "\n".join(f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in cells)
