"""The folder on show. Every path from a request goes through here, and no link below it is followed."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from runner.common.errors import InputError
from runner.records import store
from runner.records.trial import TrialResult


class NotFound(InputError):
    """Nothing is there, or it is not ours to show. The two look the same from outside."""


@dataclass(frozen=True)
class Folder:
    # Absolute, with links resolved.
    root: Path

    def locate(self, name: str) -> Path:
        """The path that `name` stands for, if it exists and is reached without a link."""
        parts = Path(name).parts
        path = self.root.joinpath(*parts)
        plain = "\0" not in name and not name.startswith("/") and ".." not in parts
        if not (plain and os.path.lexists(path) and os.path.realpath(path) == str(path)):
            raise NotFound(f"There is no {name} in this folder.")
        return path

    def name(self, path: Path | str) -> str:
        return str(Path(path).relative_to(self.root))

    def open(self, path: Path) -> BinaryIO:
        """Open a regular file, a part at a time, so that even a link swapped in meanwhile is refused."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        *folders, last = path.relative_to(self.root).parts or (".",)
        try:
            with ExitStack() as opened:
                parent = None
                for part in (str(self.root), *folders):
                    parent = os.open(part, flags | os.O_DIRECTORY, dir_fd=parent)
                    opened.callback(os.close, parent)
                if stat.S_ISREG(os.stat(last, dir_fd=parent, follow_symlinks=False).st_mode):
                    return os.fdopen(os.open(last, flags, dir_fd=parent), "rb")
        except OSError:
            pass
        raise NotFound(f"{self.name(path)} is not a regular file that can be read.")

    def files(self, path: Path) -> Iterator[Path]:
        """Everything under a folder but its folders, the nearest first."""
        pending = [path] if os.path.realpath(path) == str(path) else []
        for folder in pending:
            for entry in entries(folder):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))
                else:
                    yield Path(entry.path)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name. One that cannot be listed has none."""
    try:
        with os.scandir(folder) as found:
            return sorted(found, key=lambda entry: entry.name)
    except OSError:
        return []


def read_unlinked_trial(folder: Path) -> TrialResult:
    """Read a trial's result. Raises InputError if it is damaged, or if it or its folder is a link."""
    if os.path.islink(folder) or os.path.islink(f"{folder}/result.json"):
        raise InputError(f"{folder} is reached through a link, and is left out.")
    return store.read_trial(folder)


def is_plain_name(name: str) -> bool:
    """Whether a name from a result file, such as a step's, cannot lead out of the trial's folder."""
    return "/" not in name and "\0" not in name and name != ".."
