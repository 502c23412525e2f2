"""The agent's answer as the judge is to read it: the record's files, and the agent's reply."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from runner.bundle.record import JudgeConfig
from runner.common.errors import TaskFailure
from runner.grading.artifacts import Collected

JUDGE_ERROR = "JudgeError"
REPLY_TITLE = "The final reply"


@dataclass(frozen=True)
class Answer:
    # Each file's text by its path, and the reply. One that is missing or blank has no entry.
    parts: dict[str, str] = field(default_factory=dict)
    # A sentence on each thing that is not among them.
    lacks: list[str] = field(default_factory=list)


def read_answer(config: JudgeConfig, outputs: Collected, reply: Path) -> Answer:
    """All of it, or nothing if it is over the record's limit. It is never cut."""
    places = {path: _saved(outputs, path) for path in config.files}
    places |= {REPLY_TITLE: reply} if config.reply else {}
    files = dict(pair for title, place in places.items() for pair in _files(title, place))
    binary = {title for title, file in files.items() if title not in places and _is_binary(file)}
    # The agent chooses the names in a folder, so they are text of its own too.
    size = sum(len(title.encode(errors="replace")) for title in files if title not in places)
    size += sum(file.stat().st_size for title, file in files.items() if title not in binary)
    if size > config.max_bytes:
        return Answer(lacks=[f"The answer has {size:,} bytes, and the task allows {config.max_bytes:,}."])
    texts = {title: as_text(file.read_bytes()) for title, file in files.items() if title not in binary}
    parts = {title: text for title, text in texts.items() if not _is_blank(text)}
    lacks = [
        f"{title} is {'empty' if place.exists() else 'missing'}."
        for title, place in places.items()
        if not any(name == title or name.startswith(f"{title}/") for name in parts)
        # An agent that wrote its files need not reply too, and a script does not.
        and not (parts and title == REPLY_TITLE)
    ]
    return Answer(parts, lacks + [f"{title} is not text, and is left out." for title in sorted(binary)])


def as_text(data: bytes) -> str:
    """Bytes that are no text are replaced, since an agent's file must never be an error."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\0", "\ufffd")


def _saved(outputs: Collected, path: str) -> Path:
    for entry in outputs.entries:
        if (entry.service, entry.source, entry.destination) == ("main", path, path[1:]):
            if entry.status != "skipped":
                return outputs.folder / entry.destination
            break
    cause = (
        f"{path} was not collected for the judge. Give the artifact that takes its place another destination."
    )
    raise TaskFailure(JUDGE_ERROR, cause)


def _files(title: str, place: Path) -> Iterator[tuple[str, Path]]:
    if place.is_file():
        yield title, place
    elif place.is_dir():
        found = sorted(file for file in place.rglob("*") if file.is_file())
        yield from ((f"{title}/{file.relative_to(place)}", file) for file in found)


def _is_binary(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(8192)
    return b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _is_blank(text: str) -> bool:
    return not any(letter.isprintable() and not letter.isspace() for letter in text)
