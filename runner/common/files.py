"""Reading users' files within the limits, and writing ours so that a crash leaves none half done."""

import codecs
import json
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from runner.common import limits
from runner.common.errors import InputError


def read_text(path: Path, limit: limits.Limit = limits.FILE_BYTES) -> str:
    """The file's text, with no BOM and with LF line endings."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file. Put a text file there.")
        with path.open("rb") as file:
            limit.check(os.fstat(file.fileno()).st_size, path)
            return decode(file.read(), path)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def decode(data: bytes, source: object) -> str:
    # Windows tools save "Unicode" as UTF-16, always with a BOM.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{source} holds NUL bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def odd_space(text: str) -> str:
    """A sentence to add to a syntax error, if the text has a space that no editor shows as odd."""
    if "\xa0" not in text:
        return ""
    line = text.count("\n", 0, text.index("\xa0")) + 1
    return f" Line {line} has a no-break space, as text from a web page may. Make it a plain one."


def read_json(path: Path, limit: limits.Limit = limits.FILE_BYTES) -> Any:
    return parse_json(read_text(path, limit), path)


def parse_json(text: str, source: object) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise InputError(f"{source}: the key {key!r} appears twice. Keep one.")
            found[key] = value
        return found

    try:
        document = json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}:{error.lineno}: this is not valid JSON: {error.msg}.{odd_space(text)}"
        ) from None
    except ValueError as error:
        raise InputError(f"{source}: this is not valid JSON: {error}.") from None
    except RecursionError:
        raise InputError(limits.DEPTH.refusal(source)) from None
    check_depth(document, source)
    return document


def check_depth(document: object, source: object) -> None:
    level = [document]
    for _ in range(limits.DEPTH.value + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise InputError(limits.DEPTH.refusal(source))


def write_atomic(path: Path, text: str, *, durable: bool = False) -> None:
    with writing_atomic(path, durable=durable) as file:
        file.write(text)


@contextmanager
def writing_atomic(path: Path, *, durable: bool = False) -> Iterator[IO[str]]:
    """Write a file so that readers see the old one or the whole new one. `durable` survives a reboot."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, document: object, *, durable: bool = False) -> None:
    write_atomic(path, json_text(document), durable=durable)


def json_text(document: object) -> str:
    """The document as a file of indented JSON.

    Python's encoder is ten times slower and leaves reference cycles, so it gets only the odd cases.
    """
    from pydantic_core import to_json

    with suppress(ValueError):
        quick = to_json(document, indent=2)
        if quick.isascii() and b"NaN" not in quick and b"Infinity" not in quick:
            return quick.decode() + "\n"
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def refuse_newer(document: object, known: int, source: object) -> None:
    """Raise InputError if a stored document's `format` is later than the `known` one."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > known:
        raise InputError(
            f"{source} has format {version}, and this runner reads up to {known}. Upgrade runner."
        )


def link_tree(source: Path, target: Path, *, copied: Collection[str] = ()) -> None:
    """Copy a folder whose files never change in place, but for those named in `copied`, with hard links."""

    def place(old: str, new: str) -> None:
        if os.path.relpath(old, source) not in copied:
            with suppress(OSError):  # The file system has no hard links, or the file has too many.
                os.link(old, new)
                return
        shutil.copy2(old, new)

    shutil.copytree(source, target, symlinks=True, copy_function=place, dirs_exist_ok=True)
