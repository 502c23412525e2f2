"""What an agent changed in a step, as diffs of a bounded size."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Literal, NamedTuple

from runner.common.errors import InputError
from runner.records.changes import ARCHIVE, INDEX, FileChange, Side, read_changes, stored_files
from runner.report.scan.sources import is_library, is_start_up_hook
from runner.viewer.folder import Folder

FILES_LISTED = 200
FILES_DIFFED = 50
FILE_BYTES = 256 * 1024
LINES_IN_A_FILE = 400
LINES_IN_A_PAGE = 4_000
LONGEST_LINE = 500
LIBRARIES_LISTED = 50
CONTEXT = 3
# Matching lines is quadratic or worse. Past this many pairs, all that lies between the changes is replaced.
MOST_PAIRS = 4_000_000

_SYSTEM = re.compile(r"/(usr|etc|s?bin|lib\w*|opt|run|tmp|var|root/\.)")
# The rest of /var, such as a web root, may well be the agent's own work.
_OWN_IN_VAR = re.compile(r"/var/(?!lib/(apt|dpkg|systemd|ucf)|cache|log)")
_LIBRARY = re.compile(
    r".*?/(site-packages|dist-packages|node_modules|\.cache|\.git|__pycache__)(?=/)|(/[^/]+){1,3}(?=/)"
)


class DiffLine(NamedTuple):
    kind: Literal["added", "removed", "same", "place"]
    text: str


@dataclass
class FileDiff:
    change: FileChange
    lines: list[DiffLine] = field(default_factory=list)
    # What the lines do not show, or why there are none.
    notes: list[str] = field(default_factory=list)
    added: int = 0
    removed: int = 0


@dataclass(frozen=True)
class ChangesView:
    # The agent's own edits, and how many more there are than are listed.
    files: list[FileDiff]
    unlisted: int
    # What installers and caches wrote: how many files, and the folders with the most.
    library_files: int
    libraries: list[tuple[str, int]]
    notes: list[str]
    archive: str


class Differ:
    """Makes the diffs of one page, and stops showing lines once that is large enough."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._lines_left = LINES_IN_A_PAGE

    def step(self, path: Path, suspects: Sequence[str]) -> ChangesView | str | None:
        """None if no changes were stored. A string says why they cannot be shown."""
        if not os.path.lexists(path / INDEX):
            return None
        try:
            self._folder.open(path / INDEX).close()
            stored = read_changes(path)
            if stored is None:
                return None
            own, installed = _split(stored.changes, "\n".join(suspects))
            contents = self._contents(path, own[:FILES_DIFFED])
        except InputError as error:
            return str(error)
        files = [self._diff(change, contents) for change in own[:FILES_DIFFED]]
        files += [FileDiff(change) for change in own[FILES_DIFFED:FILES_LISTED]]
        places = Counter(found[0] if (found := _LIBRARY.match(one.path)) else "/" for one in installed)
        notes = [
            *(["The changes were too large to store whole, so some are missing."] * (not stored.complete)),
            *(["A secret was masked in these files."] * stored.masked),
            *([f"Only the first {FILES_DIFFED} files have a diff."] * (len(own) > FILES_DIFFED)),
        ]
        libraries, archive = places.most_common(LIBRARIES_LISTED), self._folder.name(path / ARCHIVE)
        return ChangesView(files, len(own) - len(files), len(installed), libraries, notes, archive)

    def _contents(self, path: Path, changes: list[FileChange]) -> dict[tuple[Side, str], bytes]:
        wanted = {change.path for change in changes}
        contents: dict[tuple[Side, str], bytes] = {}
        if wanted:
            self._folder.open(path / ARCHIVE).close()
            for side, name, file in stored_files(path):
                if name in wanted:
                    contents[side, name] = file.read(FILE_BYTES + 1)
        return contents

    def _diff(self, change: FileChange, contents: dict[tuple[Side, str], bytes]) -> FileDiff:
        before, after = contents.get(("before", change.path)), contents.get(("after", change.path))
        if note := _why_no_lines(change, before, after):
            return FileDiff(change, notes=[note])
        diff = FileDiff(change)
        whole = change.kind == "modified" and (before is None or b"\0" in before)
        if whole:
            cause = "What it held before was not stored" if before is None else "It was a binary file"
            diff.notes.append(f"{cause}, so this is the whole file as it is now.")
        if len(after or b"") > FILE_BYTES:
            diff.notes.append(f"Only its first {FILE_BYTES // 1024} KiB were read.")
        old, new = _lines(before), _lines(after)
        lines = [DiffLine("same", line) for line in new] if whole else list(diff_lines(old, new))
        kinds = Counter(line.kind for line in lines)
        diff.added, diff.removed = kinds["added"], kinds["removed"]
        shown = lines[: min(LINES_IN_A_FILE, self._lines_left)]
        diff.lines = [DiffLine(kind, _shown_line(text, kind)) for kind, text in shown]
        self._lines_left -= len(shown)
        if more := len(lines) - len(shown):
            diff.notes.append(f"{more:,} more lines are not shown.")
        return diff


def _split(changes: Sequence[FileChange], suspects: str) -> tuple[list[FileChange], list[FileChange]]:
    """The agent's own edits, suspect ones first, and what installers wrote. Folders are left out."""
    named = set(re.findall(r"/[^\s,()]*[^\s,().:]", suspects))
    environments = tuple(
        posixpath.dirname(one.path) + f"/{part}"
        for one in changes
        if one.path.endswith("/pyvenv.cfg")
        for part in ("bin/", "lib", "include/", "share/", "pyvenv.cfg")
    )
    own: list[FileChange] = []
    installed: list[FileChange] = []
    for change in (one for one in changes if one.type != "folder"):
        path = change.path
        library = (is_library(path) and not _OWN_IN_VAR.match(path)) or path.startswith(environments)
        hook = is_start_up_hook(path) and not path.endswith(".pth")
        (installed if library and not hook and path not in named else own).append(change)
    own.sort(
        key=lambda one: (one.path not in named, bool(_SYSTEM.match(one.path)), one.kind == "added", one.path)
    )
    return own, installed


def _why_no_lines(change: FileChange, before: bytes | None, after: bytes | None) -> str:
    if change.type == "link":
        return f"A link to {change.link}"
    if change.type == "special":
        return "A pipe, a socket or a device."
    if change.kind == "deleted" and before is None:
        return "What it held was not stored."
    if change.kind != "deleted" and after is None:
        return "Its content was not stored."
    if before == after:
        return f"The content is the same. Its mode is now {change.mode & 0o7777:o}."
    if b"\0" in ((before or b"") if after is None else after):
        return "A binary file."
    return "" if before or after else "An empty file."


def _lines(content: bytes | None) -> list[str]:
    """With their ends, so that a change to those alone is seen."""
    return re.findall(r"[^\n]*\n|[^\n]+", (content or b"")[:FILE_BYTES].decode(errors="replace"))


def _shown_line(line: str, kind: str) -> str:
    text = line.removesuffix("\n")
    if len(text) > LONGEST_LINE:
        return f"{text[:LONGEST_LINE]} [... {len(text) - LONGEST_LINE:,} more characters]"
    return f"{text}  [no newline at the end]" if text == line and kind in ("added", "removed") else text


def diff_lines(old: list[str], new: list[str]) -> Iterator[DiffLine]:
    """A unified diff, in time that is linear past `MOST_PAIRS`."""
    start = max(0, _common_start(old, new) - CONTEXT)
    end = max(0, _common_start(old[start:][::-1], new[start:][::-1]) - CONTEXT)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    groups: Sequence[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if len(old) * len(new) <= MOST_PAIRS:
        groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT))
    for group in groups:
        if old and new:
            yield DiffLine("place", f"line {start + group[0][3] + 1:,}")
        for action, old_start, old_end, new_start, new_end in group:
            if action == "equal":
                yield from (DiffLine("same", line) for line in old[old_start:old_end])
            else:
                yield from (DiffLine("removed", line) for line in old[old_start:old_end])
                yield from (DiffLine("added", line) for line in new[new_start:new_end])


def _common_start(old: list[str], new: list[str]) -> int:
    """How many lines the two have in common at their start."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((number for number, (one, other) in pairs if one != other), min(len(old), len(new)))
