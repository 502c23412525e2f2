"""A seeded bundle's data: what its generator wrote, kept in a cache of bounded size."""

import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from runner.common import limits, locks, paths
from runner.sandbox.archive import Member

INDEX = "index.json"
# Counted for every entry, so that tiny ones cannot become so many that a sweep is slow.
LEAST_SIZE = limits.MIB


@dataclass(frozen=True)
class SeedData:
    """What the generator wrote, by its path under /out."""

    files: Sequence[Member] = ()
    digest: str | None = None

    def under(self, folder: str, path: str) -> list[Member]:
        """What is in one folder of /out, moved to `path`."""
        return [
            replace(member, path=path.rstrip("/") + member.path[len(folder) :])
            for member in self.files
            if member.path.startswith(f"{folder}/")
        ]


def digest_of(files: Sequence[Member]) -> str:
    whole = hashlib.sha256()
    for member in sorted(files, key=lambda member: member.path):
        whole.update(ascii((member.path, member.mode, member.link, member.owner)).encode())
        if isinstance(member.content, Path):
            with member.content.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{whole.hexdigest()}"


class SeedCache:
    def __init__(self) -> None:
        self._folder = paths.home() / "seeds-1"
        self._making = [threading.Lock() for _ in range(64)]
        # Bytes added since the last sweep. None makes the first addition sweep.
        self._added: int | None = None

    @contextmanager
    def using(self, key: object, generate: Callable[[Path], Sequence[Member]]) -> Iterator[SeedData]:
        """The data for `key`, which no runner will evict inside the block. `generate` fills a folder."""
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        with self._making[int(name, 16) % len(self._making)]:
            while (held := _hold(self._folder / name)) is None:
                self._add(self._folder / name, generate)
        lock, data = held
        try:
            self._sweep_if_due()
            yield data
        finally:
            os.close(lock)

    def _add(self, entry: Path, generate: Callable[[Path], Sequence[Member]]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=self._folder))
        held = os.open(draft, os.O_RDONLY)
        try:
            locks.share(held)
            _write(draft, generate(draft))
            size = _size(draft)
            try:
                draft.rename(entry)
            except OSError:
                # Another runner made the same entry first.
                if not entry.is_dir():
                    raise
            self._added = size + (limits.SEED_CACHE_BYTES.value if self._added is None else self._added)
        finally:
            os.close(held)
            shutil.rmtree(draft, ignore_errors=True)

    def _sweep_if_due(self) -> None:
        room = limits.SEED_CACHE_BYTES.value
        if (self._added or 0) < room // 20:
            return
        self._added = 0
        entries = []
        for entry in self._folder.iterdir():
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime, _size(entry), entry))
        for _, size, entry in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                _evict(entry)


def _hold(entry: Path) -> tuple[int, SeedData] | None:
    """Lock a whole entry against eviction, and read it. One that a crash left damaged is removed."""
    try:
        held = os.open(entry, os.O_RDONLY)
    except FileNotFoundError:
        return None
    locks.share(held)
    with suppress(OSError, ValueError):
        data = _read(entry)
        if os.path.samestat(os.fstat(held), entry.stat()) and digest_of(data.files) == data.digest:
            with suppress(PermissionError):
                os.utime(entry)
            return held, data
    os.close(held)
    _evict(entry)
    return None


def _evict(entry: Path) -> None:
    with suppress(FileNotFoundError):
        held = os.open(entry, os.O_RDONLY)
        try:
            if locks.try_lock(held):
                shutil.rmtree(entry)
        finally:
            os.close(held)


def _size(entry: Path) -> int:
    return max(LEAST_SIZE, sum(file.stat().st_size for file in os.scandir(entry)))


def _write(entry: Path, files: Sequence[Member]) -> None:
    rows = [
        (one.path, one.content.name if isinstance(one.content, Path) else None, one.mode, one.link, one.owner)
        for one in files
    ]
    (entry / INDEX).write_text(json.dumps({"digest": digest_of(files), "files": rows}))


def _read(entry: Path) -> SeedData:
    index = json.loads((entry / INDEX).read_text())
    files = [
        Member(path, blob and entry / blob, mode, link, (uid, gid))
        for path, blob, mode, link, (uid, gid) in index["files"]
    ]
    return SeedData(files, index["digest"])
