"""The files that a build may see, and a key that changes when they do."""

import functools
import hashlib
import os
import posixpath
import re
import stat
import tarfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.common.errors import InputError
from runner.common.files import read_text
from runner.sandbox.protocol import ImageSource


@dataclass(frozen=True)
class ContextFile:
    """A file, folder or link. `name` is relative to the context, with forward slashes."""

    name: str
    path: Path
    status: os.stat_result

    def tar_info(self) -> tarfile.TarInfo:
        """Its header in a tar, owned by root."""
        info = tarfile.TarInfo(self.name)
        info.mode, info.mtime = stat.S_IMODE(self.status.st_mode), int(self.status.st_mtime)
        if stat.S_ISDIR(self.status.st_mode):
            info.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(self.status.st_mode):
            info.type, info.linkname = tarfile.SYMTYPE, os.readlink(self.path)
        else:
            info.size = self.status.st_size
        return info


def context_files(source: ImageSource) -> list[ContextFile]:
    """All that `.dockerignore` and `source.hidden` leave, sorted, with each folder before its content."""
    if source.context is None:
        return []
    try:
        return list(_walk(source.context, "", _read_rules(source, source.context), source.hidden))
    except OSError as error:
        raise _unreadable(error) from None


def content_key(files: Iterable[ContextFile]) -> str:
    """A hash of the files' names, modes, link targets and content, but not their times or owners."""
    key = hashlib.sha256()
    try:
        for file in files:
            status, content = file.status, ""
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(file.path)
            elif stat.S_ISREG(status.st_mode):
                content = _digest(file.path, status)
            key.update(os.fsencode(f"{file.name}\0{status.st_mode:o}\0{content}\0"))
    except OSError as error:
        raise _unreadable(error) from None
    return key.hexdigest()


def tar_header(name: str, kind: bytes = tarfile.REGTYPE, size: int = 0, mode: int = 0o644) -> tarfile.TarInfo:
    """The header of something that a build makes now, owned by root."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, size, int(time.time())
    info.mode = 0o755 if info.isdir() else mode
    return info


def tree_pattern(glob: str) -> re.Pattern[str]:
    """Matches what the glob does, and all that is in a folder that it matches."""
    return re.compile(glob_pattern(glob) + "(?:/.*)?", re.DOTALL)


def glob_pattern(glob: str) -> str:
    """A regular expression for one of Docker's patterns, in which only `**` crosses a slash."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = []
    for token in re.findall(r"\*\*/?|\\.|\[\^?(?:\\.|[^\]\\])+\]|.", glob, re.DOTALL):
        if token in wildcards:
            parts.append(wildcards[token])
        elif token.startswith("[") and len(token) > 1:
            inner = re.findall(r"\\.|.", token[1:-1], re.DOTALL)
            parts.append(f"[{''.join(c if c in ('^', '-') else re.escape(c[-1]) for c in inner)}]")
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts)


def _unreadable(error: OSError) -> InputError:
    return InputError(
        f"{error.filename} cannot be read: {error.strerror}. Fix that, or add it to .dockerignore."
    )


def _digest(path: Path, status: os.stat_result) -> str:
    # Small files are read each time, since two quick edits can share a timestamp.
    if status.st_size > 1 << 20:
        return _remembered_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.lru_cache(maxsize=4096)
def _remembered_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class _Rule:
    pattern: re.Pattern[str]
    keeps: bool


def _read_rules(source: ImageSource, context: Path) -> list[_Rule]:
    own = [Path(f"{source.dockerfile}.dockerignore")] if source.dockerfile else []
    path = next((path for path in [*own, context / ".dockerignore"] if path.exists()), None)
    rules = []
    for number, line in enumerate(read_text(path).split("\n") if path else [], 1):
        glob = line.strip().removeprefix("!").strip()
        if line.startswith("#") or not glob:
            continue
        try:
            pattern = tree_pattern(posixpath.normpath(glob).lstrip("/"))
        except re.error as error:
            raise InputError(f"{path}:{number}: this is not a valid pattern: {error.msg}.") from None
        rules.append(_Rule(pattern, keeps=line.strip().startswith("!")))
    return rules


def _walk(
    folder: Path, prefix: str, rules: list[_Rule], hidden: tuple[str, ...] = ()
) -> Iterator[ContextFile]:
    for name in sorted(set(os.listdir(folder)).difference(hidden)):
        path = folder / name
        file = ContextFile(prefix + name, path, path.lstat())
        kept = next((rule.keeps for rule in reversed(rules) if rule.pattern.fullmatch(file.name)), True)
        kind = stat.S_IFMT(file.status.st_mode)
        inside = []
        if kind == stat.S_IFDIR and (kept or any(rule.keeps for rule in rules)):
            inside = list(_walk(path, file.name + "/", rules))
        if inside or (kept and kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)):
            yield file
            yield from inside
