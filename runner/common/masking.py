"""Replacing secrets with a placeholder, in text, streams and folders."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

MASK = "[masked]"
# Masking a shorter value, such as "1", would garble a log and hide nothing worth hiding.
SHORTEST_SECRET = 6
# A shorter key is a placeholder, such as "EMPTY" for a local server.
SHORTEST_KEY = 12
CHUNK = 1 << 20
SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$", re.I)


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like a secret."""
    return [value.strip() for name, value in environment.items() if SECRET_NAME.search(name)]


def secret_spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as it is and as it looks in a URL, longest first."""
    long_enough = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]
    spellings = {*long_enough, *(quote(secret, safe="", errors="replace") for secret in long_enough)}
    return sorted(spellings, key=len, reverse=True)


class Masker:
    """Masks a set of secrets. Any thread may call `text` and `data`; `feed` serves one stream."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.spellings = secret_spellings(secrets)
        self._held = b""

    def text(self, text: str) -> str:
        for spelling in self.spellings:
            text = text.replace(spelling, MASK)
        return text

    def data(self, data: bytes) -> bytes:
        for spelling in self.spellings:
            data = data.replace(os.fsencode(spelling), MASK.encode())
        return data

    def feed(self, chunk: bytes) -> bytes:
        """Mask a stream's next chunk. Its end is held back until the next, in case a secret spans the two."""
        if not self.spellings:
            return chunk
        data = self.data(self._held + chunk)
        cut = max(0, len(data) - max(len(os.fsencode(spelling)) for spelling in self.spellings) + 1)
        self._held = data[cut:]
        return data[:cut]

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        yield from map(self.feed, chunks)
        yield self.flush()

    def flush(self) -> bytes:
        """What `feed` still holds at the end of the stream."""
        held, self._held = self._held, b""
        return held


def mask(text: str, secrets: Iterable[str]) -> str:
    return Masker(secrets).text(text)


def mask_folder(folder: Path, secrets: Sequence[str]) -> list[Path]:
    """Mask every file under a folder, and return those that held a secret.

    One that cannot be masked is removed, and OSError is raised.
    """
    spellings = [os.fsencode(spelling) for spelling in secret_spellings(secrets)]
    if not spellings:
        return []
    found = [path for path in folder.rglob("*") if path.is_file() and holds(path, spellings)]
    failures = []
    for path in found:
        try:
            _mask_file(path, folder / ".masking", secrets)
        except OSError as error:
            failures.append(error)
            path.unlink()
            (folder / ".masking").unlink(missing_ok=True)
    if failures:
        raise failures[0]
    return found


def holds(path: Path, spellings: Sequence[bytes]) -> bool:
    """Whether the file has any of these byte strings."""
    overlap, window = max(map(len, spellings)), b""
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            window = window[-overlap:] + chunk
            if any(spelling in window for spelling in spellings):
                return True
    return False


def _mask_file(path: Path, masked: Path, secrets: Sequence[str]) -> None:
    masker = Masker(secrets)
    with path.open("rb") as source, masked.open("wb") as target:
        target.writelines(masker.stream(iter(lambda: source.read(CHUNK), b"")))
    shutil.copymode(path, masked)
    masked.replace(path)
