"""Moving a folder between machines in small batches, so that neither side ever holds it in memory."""

import hashlib
import os
import pickle
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from runner.common.errors import MachineError

# Ray sends up to 100 KiB straight to the receiver. More would go through its object store.
BATCH_BYTES = 80 << 10


class Piece(NamedTuple):
    name: str
    # "more" goes on with the file before it. A link's data is where it leads.
    kind: Literal["folder", "file", "more", "link"]
    mode: int = 0
    data: bytes = b""


Batch = list[Piece]
# Each relative name, and the path behind it.
Files = Iterable[tuple[str, Path]]


def everything_in(folder: Path) -> Files:
    for parent, folders, files in os.walk(folder):
        for name in [*folders, *files]:
            path = Path(parent, name)
            yield str(path.relative_to(folder)), path


def batches(files: Files) -> Iterator[Batch]:
    batch, size = Batch(), 0
    for name, path in files:
        for piece in _pieces(name, path):
            weight = len(piece.name) + len(piece.data) + 32
            if batch and size + weight > BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(piece)
            size += weight
    if batch:
        yield batch


def _pieces(name: str, path: Path) -> Iterator[Piece]:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        yield Piece(name, "link", data=os.fsencode(os.readlink(path)))
    elif stat.S_ISDIR(mode):
        yield Piece(name, "folder", mode)
    elif stat.S_ISREG(mode):
        with path.open("rb") as file:
            yield Piece(name, "file", mode, file.read(BATCH_BYTES))
            while data := file.read(BATCH_BYTES):
                yield Piece(name, "more", mode, data)


class Unpacker:
    """Writes pieces under a folder that holds no links, and never outside it or over a file."""

    def __init__(self, folder: Path, *, reserved: Iterable[str] = ()) -> None:
        self.folder, self._reserved = folder, set(reserved)
        self._open: str | None = None
        self._links: list[tuple[Path, bytes]] = []

    def add(self, batch: Batch) -> None:
        for piece in batch:
            parts = piece.name.split("/")
            astray = {"", ".", ".."} & set(parts) or "\0" in piece.name or parts[0] in self._reserved
            if astray or (piece.kind == "more" and piece.name != self._open):
                raise MachineError(f"{piece.name!r} was sent for {self.folder}, and has no place there.")
            self._write(piece, self.folder / piece.name)

    def _write(self, piece: Piece, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if piece.kind == "link":
            self._links.append((path, piece.data))
        elif piece.kind == "folder":
            path.mkdir(exist_ok=True)
            path.chmod(piece.mode & 0o777 | 0o700)
        else:
            with path.open("xb" if piece.kind == "file" else "ab") as file:
                file.write(piece.data)
            path.chmod(piece.mode & 0o777 | 0o600)
            self._open = piece.name

    def make_links(self) -> None:
        """Last, when every parent is already a real folder, so that nothing is written through one."""
        for path, target in self._links:
            path.symlink_to(os.fsdecode(target))


@dataclass(frozen=True)
class Parcel:
    """Files as they were when they were packed."""

    digest: str
    # The start and length of each batch in the spool.
    spans: tuple[tuple[int, int], ...]


class Spool:
    """The driver's parcels, in one nameless file, which no kill can leave behind."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115

    def pack(self, files: Files) -> Parcel:
        digest, spans = hashlib.sha256(), []
        with self._lock:
            for batch in batches(files):
                for piece in batch:
                    digest.update(ascii((*piece[:3], len(piece.data))).encode() + piece.data)
                spans.append((self._file.tell(), self._file.write(pickle.dumps(batch))))
            self._file.flush()
        return Parcel(digest.hexdigest(), tuple(spans))

    def read(self, parcel: Parcel) -> Iterator[Batch]:
        for start, length in parcel.spans:
            yield pickle.loads(os.pread(self._file.fileno(), length, start))

    def close(self) -> None:
        self._file.close()
