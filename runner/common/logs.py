"""Saving a command's output with flat memory, a bounded size and no secrets."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Self

from runner.common import limits
from runner.common.masking import Masker


class Log:
    """A file that keeps the start and the end of what is written to it, half of the limit each."""

    def __init__(self, path: Path, secrets: Iterable[str] = ()) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._file = path.open("ab")
        self._masker = Masker(secrets)
        self._half = max(1, limits.OUTPUT_BYTES.value // 2)
        self._size = 0
        # What comes after the first half goes round and round in here.
        self._ring: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def write(self, chunk: bytes) -> None:
        self._store(self._masker.feed(chunk))

    def _store(self, data: bytes) -> None:
        while data:
            room = self._half - self._size % self._half
            if self._size >= self._half and room == self._half:
                self._ring = self._ring or tempfile.TemporaryFile(dir=self._path.parent)  # noqa: SIM115
                self._ring.seek(0)
            self._size += (self._ring or self._file).write(data[:room])
            data = data[room:]
        self._file.flush()

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._store(self._masker.flush())
            if self._ring is None:
                return
            with self._ring:
                newest = self._ring.tell()
                if (dropped := self._size - 2 * self._half) > 0:
                    self._file.write(f"\n[{dropped:,} bytes left out here]\n".encode())
                shutil.copyfileobj(self._ring, self._file)
                self._ring.seek(0)
                self._ring.truncate(newest)
                shutil.copyfileobj(self._ring, self._file)


def last_lines(path: Path, lines: int = 10) -> str:
    """The end of a log, to quote in a message."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2000))
            return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-lines:])
    except OSError:
        return ""
