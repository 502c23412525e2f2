"""Looking inside one bundle without ever leaving it, and collecting what is wrong there."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from runner.bundle.contents import check_copyable, real_path, script_fault
from runner.bundle.notices import Notice
from runner.common.errors import InputError


@dataclass
class BundleFolder:
    path: Path
    notices: list[Notice] = field(default_factory=list)

    def file(self, name: str) -> Path | None:
        path = self._existing(name)
        if path and not path.is_file():
            raise InputError(f"{path} is not a regular file. Put a text file there.")
        return path

    def folder(self, name: str) -> Path | None:
        path = self._existing(name)
        return path if path and path.is_dir() else None

    def copied_folder(self, name: str, *, use_ignore_file: bool = True) -> Path | None:
        """A folder whose contents go into a sandbox, once all of them are known to be the bundle's own."""
        if path := self.folder(name):
            check_copyable(path, self.path, use_ignore_file=use_ignore_file)
        return path

    def script(self, name: str) -> Path | None:
        path = self.file(name)
        if path and (fault := script_fault(path)):
            message = f"this script has {fault[1]}, which a shell takes for part of its commands."
            fix = "Save it as plain UTF-8 with LF line endings."
            self.notices.append(Notice("script-encoding", path, fault[0], message, fix, fatal=True))
        return path

    def missing(self, name: str, message: str, fix: str = "Add the file.") -> None:
        self.notices.append(Notice("missing-file", self.path / name, None, message, fix, fatal=True))

    def ignored(self, name: str, message: str, fix: str) -> None:
        self.notices.append(Notice("ignored-file", self.path / name, None, message, fix))

    def check_spelling(self, name: str, *other_spellings: str) -> None:
        """Warn about a file that was meant to be `name`, which does not exist."""
        parent = self.path / name.rpartition("/")[0]
        wanted = name.rpartition("/")[2]
        for found in os.listdir(parent) if parent.is_dir() else ():
            if found.lower() in (wanted.lower(), *other_spellings):
                self.ignored(
                    str(parent / found), "a file of this name is not read.", f"Rename it to {wanted}."
                )

    def _existing(self, name: str) -> Path | None:
        if not os.path.lexists(os.path.join(self.path, name)):
            return None
        path = self.path
        for part in name.split("/"):
            path /= part
            if os.path.islink(path):
                real_path(path, self.path)
        return path
