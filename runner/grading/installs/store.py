"""The install cache on disk. An entry is one file, which appears whole and is never changed."""

import functools
import itertools
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from runner.common import paths
from runner.common.limits import MIB
from runner.environment.patch import Patch
from runner.grading.installs.footprint import Footprint
from runner.records.changes import FileChange
from runner.sandbox.archive import Member

DAY = 24 * 60 * 60
UNPINNED_SECONDS, PINNED_SECONDS = DAY, 30 * DAY
ENTRY_BYTES, CACHE_BYTES = 512 * MIB, 8192 * MIB


@dataclass(frozen=True)
class Entry:
    filled_at: float
    footprint: Footprint = field(default_factory=Footprint)
    # Why these installs can never be reused. Knowing that saves trying again.
    refusal: str = ""


@dataclass(frozen=True)
class OpenEntry:
    """An entry that stays readable even if it is replaced or pruned meanwhile."""

    entry: Entry
    path: Path
    file: IO[bytes]

    def patch(self) -> Patch | None:
        """What the installs wrote, in memory. None if the entry is damaged, which removes it."""
        self.file.seek(0)
        index = self.file.readline()
        checksum, files, removed = zlib.crc32(index), [], []
        for one in self.entry.footprint.writes:
            if one.kind == "deleted":
                removed.append(one.path)
                continue
            content = self.file.read(one.size) if one.type == "file" else None
            checksum = zlib.crc32(content or b"", checksum)
            modified = one.modified if one.type == "file" else None
            files.append(Member(one.path, content, one.mode, one.link or None, one.owner, modified))
        if self.file.read() != checksum.to_bytes(4):
            self.path.unlink(missing_ok=True)
            return None
        return Patch(files, removed)


def folder() -> Path:
    return paths.home() / "installs-1"


@contextmanager
def opened(key: str, lifetime: float) -> Iterator[OpenEntry | None]:
    """The entry, unless it is missing, unreadable or older than `lifetime`."""
    try:
        file = (folder() / key).open("rb")
    except OSError:
        yield None
        return
    with file:
        entry = _read(file.readline())
        is_fresh = entry and 0 <= time.time() - entry.filled_at < lifetime
        yield OpenEntry(entry, folder() / key, file) if entry and is_fresh else None


def has(key: str, lifetime: float) -> bool:
    with opened(key, lifetime) as found:
        return found is not None


@functools.lru_cache(8)
def _read(line: bytes) -> Entry | None:
    try:
        filled_at, refusal, reads, import_folders, rows = json.loads(line)
        writes = [FileChange(**{**row, "owner": tuple(row["owner"])}) for row in rows]
        return Entry(float(filled_at), Footprint(reads, import_folders, writes), refusal)
    except (ValueError, TypeError, KeyError):
        return None


def save(key: str, entry: Entry, contents: Iterable[bytes] = ()) -> None:
    """Write a line of JSON, the content of the written files in their order, and a checksum."""
    footprint = entry.footprint
    rows = [{**vars(one), "sha256": ""} for one in footprint.writes]
    index = json.dumps([entry.filled_at, entry.refusal, footprint.reads, footprint.import_folders, rows])
    folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    _sweep()
    with tempfile.TemporaryDirectory(prefix="draft-", dir=folder()) as drafts:
        with open(f"{drafts}/entry", "wb") as file:
            checksum = 0
            for chunk in itertools.chain([f"{index}\n".encode()], contents):
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
            file.write(checksum.to_bytes(4))
        os.replace(file.name, folder() / key)


def _sweep() -> None:
    """Remove what has outlived every lifetime, and the oldest entries that there is no room for."""
    found, room = [], CACHE_BYTES - ENTRY_BYTES
    for path in folder().iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            found.append((time.time() - status.st_mtime, status.st_size, path))
    for age, size, path in sorted(found):
        room -= size
        if path.name.startswith("draft-"):
            if age > DAY:
                shutil.rmtree(path, ignore_errors=True)
        elif room < 0 or age > PINNED_SECONDS:
            path.unlink(missing_ok=True)


def prune() -> int:
    """Remove every entry. Returns how many there were."""
    entries = [path for path in folder().glob("*") if path.is_file()]
    shutil.rmtree(folder(), ignore_errors=True)
    return len(entries)
