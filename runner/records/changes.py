"""What an agent changed in one step."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class FileChange:
    """One path that was added, modified or deleted, and what is there now."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    # None for a deletion. "special" is a pipe, a socket or a device.
    type: Literal["file", "folder", "link", "special"] | None = None
    mode: int = 0
    owner: tuple[int, int] = (0, 0)
    link: str = ""
    size: int = 0
    modified: int = 0
    # Of a file's content. Empty if that was too large to read.
    sha256: str = ""
