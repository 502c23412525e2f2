"""A file that is saved often and changes little: each save is atomic, and writes only what changed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

# What a copy of the file holds: each piece, with its offset.
Layout = set[tuple[int, bytes]]


class PatchedFile:
    """Two copies take turns. A save patches the hidden one, then renames it over the one at `path`.

    So a kill at any moment leaves a whole file there, and each piece is written twice.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spare, self._replaced = (path.with_name(f".{path.name}.{end}") for end in ("spare", "replaced"))
        self._in_path: Layout = set()
        self._in_spare: Layout = set()

    def save(self, pieces: Sequence[bytes], *, last: bool = False) -> None:
        """Make the file the `pieces`, joined. The `last` save leaves no second copy behind."""
        *offsets, size = accumulate(map(len, pieces), initial=0)
        wanted = set(zip(offsets, pieces, strict=True))
        # Forgotten first, so that nothing is assumed of either copy after a save that fails.
        in_path, in_spare, self._in_path, self._in_spare = self._in_path, self._in_spare, set(), set()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        exists = self._spare.exists()
        with self._spare.open("r+b" if exists else "wb") as file:
            for offset, piece in sorted(wanted - in_spare if exists else wanted):
                file.seek(offset)
                file.write(piece)
            file.truncate(size)
        if not last:
            # On a file system with no hard links there is no spare, and each save writes it all.
            with suppress(OSError):
                os.link(self._path, self._replaced)
        self._spare.replace(self._path)
        self._in_path = wanted
        with suppress(FileNotFoundError):
            self._replaced.replace(self._spare)
            self._in_spare = in_path
