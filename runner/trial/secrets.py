"""Masking secrets in what a trial saved. It comes last, so that the verifier saw the true bytes."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from runner.common.logs import Masker
from runner.common.text import mask, secret_spellings
from runner.records.trial import TrialResult

CHUNK = 1 << 20


def mask_result(result: TrialResult, secrets: Sequence[str]) -> None:
    if result.error:
        result.error.cause = mask(result.error.cause, secrets)
    for step in result.steps:
        for lines in (step.reasons, step.notes, step.tampering):
            lines[:] = [mask(line, secrets) for line in lines]


def mask_folder(folder: Path, secrets: Sequence[str]) -> list[Path]:
    """Returns the files that held a secret. One that cannot be masked is removed, and OSError is raised."""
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
        while chunk := source.read(CHUNK):
            target.write(masker.feed(chunk))
        target.write(masker.flush())
    shutil.copymode(path, masked)
    masked.replace(path)
