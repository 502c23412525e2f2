"""What an agent changed in one step, as it is stored in the step's folder.

`changes.json` lists the changes. `changes.tar` holds each changed file as `after/PATH`, and where it is known
what a modified or deleted file held, that as `before/PATH`.
"""

import json
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from runner.common.errors import InputError

FORMAT = 1
INDEX, ARCHIVE = "changes.json", "changes.tar"

Side = Literal["before", "after"]


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class StoredChanges:
    changes: Sequence[FileChange]
    # Whether all of it fitted within the artifact limits.
    complete: bool = True
    # A secret was masked in it, so it is no longer what the agent wrote.
    masked: bool = False
    # What the container had that no file holds, such as "running processes".
    not_stored: Sequence[str] = ()
    # A hash of what delivery and set-up had changed before the agent acted.
    baseline: str = ""


def write_files(step: Path, files: Iterable[tuple[Side, FileChange, IO[bytes], int]]) -> None:
    """Store the changed files in a step's folder. Each comes with its content and that content's size."""
    with tarfile.open(step / ARCHIVE, "w", format=tarfile.GNU_FORMAT) as archive:
        for side, change, content, size in files:
            info = tarfile.TarInfo(side + change.path)
            info.size, info.mode, info.mtime = size, change.mode & 0o755 | 0o400, max(0, change.modified)
            archive.addfile(info, content)


def write_changes(step: Path, stored: StoredChanges) -> None:
    document = {"format": FORMAT, **vars(stored), "changes": [vars(change) for change in stored.changes]}
    (step / INDEX).write_text(json.dumps(document) + "\n")


def read_changes(step: Path) -> StoredChanges | None:
    """The changes in a step's folder. None if they were not kept."""
    if not (path := step / INDEX).is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format"]) > FORMAT:
            raise InputError(
                f"{path} is in format {version}, and this runner reads {FORMAT}. Upgrade runner."
            )
        changes = list(map(_change, document["changes"]))
        return StoredChanges(
            changes, document["complete"], document["masked"], document["not_stored"], document["baseline"]
        )
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        raise InputError(f"{path} is damaged. Restore it, or move it away.") from None


def _change(stored: dict[str, Any]) -> FileChange:
    """A key that a later runner added is passed over."""
    known = {key: stored[key] for key in FileChange.__dataclass_fields__ if key in stored}
    return FileChange(**{**known, "owner": tuple(stored["owner"])})


def stored_files(step: Path) -> Iterator[tuple[Side, str, IO[bytes]]]:
    """Each stored file with its path in the container. Read one before asking for the next."""
    try:
        with tarfile.open(step / ARCHIVE, "r:") as archive:
            for info in archive:
                side, slash, path = info.name.partition("/")
                if info.isreg() and (content := archive.extractfile(info)):
                    yield "before" if side == "before" else "after", slash + path, content
    except (OSError, tarfile.TarError):
        raise InputError(f"{step / ARCHIVE} is missing or damaged. Restore it.") from None
