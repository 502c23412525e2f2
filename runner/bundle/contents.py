"""The files of a bundle: which of them count, which are copied, and their digest."""

import codecs
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_text

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"})
# What tools leave at a bundle's top. `jobs` is there after a run from inside the bundle.
NOT_THE_TASK = ("reviews.json", ".git", "jobs")
IGNORE_FILE = ".harborignore"


def walk(folder: Path, skip: tuple[str, ...] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All under `folder` but caches and the top-level names in `skip`, with each one's relative path.

    Names are in order, and a folder comes before its contents. Links are listed and never followed.
    """
    pending = [(entry.name, entry) for entry in _entries(folder) if entry.name not in skip]
    while pending:
        name, entry = pending.pop()
        yield name, entry
        if entry.is_dir(follow_symlinks=False):
            pending += [(f"{name}/{child.name}", child) for child in _entries(entry.path)]


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if entry.name not in CACHES]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check the folder.") from None
    return sorted(entries, key=lambda entry: entry.name, reverse=True)


def list_files(folder: Path, *, use_ignore_file: bool = True) -> dict[str, Path]:
    """What to copy from a folder of a bundle: each relative path, and the file or folder behind it.

    Folders come before their contents. Caches are left out, and so is all that `.harborignore` matches.
    A link stands for what it leads to, which the loader has confirmed is inside the bundle.
    """
    return {name: Path(path) for name, path in _copied(folder, use_ignore_file, None)}


def check_copyable(folder: Path, within: Path, *, use_ignore_file: bool = True) -> None:
    """Refuse a folder for which `list_files` would fail, or would follow a link out of `within`."""
    for _ in _copied(folder, use_ignore_file, within):
        pass


def _copied(folder: Path, use_ignore_file: bool, within: Path | None) -> Iterator[tuple[str, str]]:
    entries = _entries(folder)
    has_rules = use_ignore_file and any(entry.name == IGNORE_FILE for entry in entries)
    ignored = _ignore_rules(real_path(folder / IGNORE_FILE, within)) if has_rules else None
    pending = [(entry.name, entry, {str(folder)}) for entry in entries]
    links = 0
    while pending:
        name, entry, above = pending.pop()
        if ignored and ignored(f"{name}/" if os.path.isdir(entry) else name):
            continue
        path = entry.path
        if entry.is_symlink():
            # Links to folders of links can multiply without ever forming a loop.
            links += 1
            limits.ARTIFACT_FILES.check(links, f"{folder}, with its links followed,")
            path = str(real_path(Path(path), within))
        if path in above:
            raise InputError(f"{entry.path} is a link to a folder that holds it. Remove the link.")
        if entry.is_dir():
            pending += [(f"{name}/{child.name}", child, {*above, path}) for child in _entries(path)]
        elif not entry.is_file():
            raise InputError(f"{entry.path} is a pipe, socket or device, and cannot be copied. Remove it.")
        yield name, path


def real_path(path: Path, within: Path | None) -> Path:
    """Where `path` leads. A link out of the bundle would hand the host's files to a sandbox or a model."""
    try:
        target = Path(os.path.realpath(path, strict=True))
    except OSError:
        raise InputError(f"{path} is a link that leads nowhere. Put the file itself there.") from None
    if within and not target.is_relative_to(within):
        raise InputError(f"{path} is a link that leaves {within}. Put the file itself there.")
    return target


def _ignore_rules(file: Path) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines([*read_text(file).split("\n"), f"/{IGNORE_FILE}"]).match_file
    except (ValueError, re.error) as error:
        raise InputError(f"{file}: {error}. Write it as you would a .gitignore.") from None


def script_fault(script: Path) -> tuple[int, str] | None:
    """The line and the name of a fault that would make a shell script fail obscurely."""
    try:
        with script.open("rb") as file:
            start = file.read(limits.MIB)
    except OSError as error:
        raise InputError(f"{script} cannot be read: {error.strerror}. Check the file.") from None
    # A here-document may hold CRLF on purpose.
    code = start.partition(b"<<")[0]
    if start.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return 1, "a byte order mark (BOM)" + (" and CRLF line endings" if b"\r" in code else "")
    if b"\r\n" in code and b"\0" not in code:
        return code.count(b"\n", 0, code.index(b"\r\n")) + 1, "CRLF line endings"
    if b"\r" in code and b"\n" not in start:
        return 1, "CR line endings"
    return None


def digest_of(bundle: Path, uses: Mapping[str, Path], conventions: Path | None) -> str:
    """A hash of names and contents alone: modes, times and empty folders do not survive every copy."""
    lines = list(_hashed(bundle, "bundle", NOT_THE_TASK))
    for name in sorted(uses):
        lines += _hashed(uses[name], f"uses/{name}")
    if conventions:
        lines.append(f"conventions\0{hash_file(conventions)}\n")
    return "sha256:" + hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def _hashed(folder: Path, label: str, skip: tuple[str, ...] = ()) -> Iterator[str]:
    for name, entry in walk(folder, skip):
        if entry.is_symlink():
            yield f"{label}/{name}\0link\0{os.readlink(entry.path)}\0\n"
        elif entry.is_file():
            yield f"{label}/{name}\0{hash_file(entry.path)}\n"


def hash_file(path: Path | str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the file.") from None
