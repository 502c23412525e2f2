"""What the loader has to say about a bundle."""

import re
from dataclasses import dataclass
from pathlib import Path

from runner.common.errors import InputError


@dataclass(frozen=True)
class Notice:
    # The finding that `runner review` reports it as.
    id: str
    file: Path
    line: int | None
    message: str
    fix: str
    # The bundle must not run like this, though the rest of it can still be read.
    fatal: bool = False

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message} {self.fix}"


class BundleError(InputError):
    """A bundle that does not load. The message has the file, the key, the cause and the fix."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message, path)
        self.path = path

    def __str__(self) -> str:
        return str(self.args[0])


class NoBundleError(BundleError):
    """A path that is neither a bundle nor a folder of bundles."""


def split_place(error: InputError, file: Path) -> tuple[int | None, str]:
    """The line and the rest of a message that starts with `file` or `file:line`."""
    place = re.match(rf"{re.escape(str(file))}(?::(\d+))?(:? )", str(error))
    if not place:
        return None, str(error)
    rest = str(error)[place.end() :]
    return int(place[1]) if place[1] else None, rest if place[2] == ": " else f"it {rest}"
