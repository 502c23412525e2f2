"""A task's metadata as a job stores it, so that reports can group tasks after they have moved."""

from collections.abc import Mapping

from runner.common.text import printable

# A task's `[metadata]` as text, by dotted key.
Metadata = dict[str, str | list[str]]
# Metadata is stored to group tasks by, and a longer value is prose.
LONGEST_VALUE = 200


def stored_metadata(table: Mapping[str, object], prefix: str = "") -> Metadata:
    def text(value: object) -> str:
        return printable(str(value).lower() if isinstance(value, bool) else value)[:LONGEST_VALUE]

    found: Metadata = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            found |= stored_metadata(value, f"{prefix}{key}.")
        elif value is not None:
            found[prefix + key] = list(map(text, value)) if isinstance(value, list) else text(value)
    return found
