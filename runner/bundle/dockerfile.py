"""Dockerfiles as typed instructions. Variables stay unexpanded: see `dockerfile_words`."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.bundle import dockerfile_words as words
from runner.bundle.dockerfile_health import health_config
from runner.common.errors import InputError
from runner.common.files import read_text

# Every instruction, and the flags that it takes.
FLAGS: Mapping[str, tuple[str, ...]] = {
    "FROM": ("platform",),
    "RUN": ("mount", "network", "security"),
    "COPY": ("from", "chown", "chmod", "link", "parents", "exclude"),
    "ADD": ("chown", "chmod", "link", "checksum", "keep-git-dir", "exclude", "unpack"),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
    **dict.fromkeys(("ARG", "ENV", "WORKDIR", "USER", "SHELL", "ENTRYPOINT", "CMD", "VOLUME"), ()),
    **dict.fromkeys(("LABEL", "EXPOSE", "STOPSIGNAL", "MAINTAINER", "ONBUILD"), ()),
}
_TAKES_JSON = ("RUN", "COPY", "ADD", "SHELL", "ENTRYPOINT", "CMD", "VOLUME")
_TAKES_HEREDOCS = ("RUN", "COPY", "ADD")
_EXPANDED = ("FROM", "ARG", "ENV", "WORKDIR", "USER", "VOLUME", "COPY", "ADD")

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*?)\s*", re.IGNORECASE)
_FLAG = re.compile(r"""--([\w-]+)(?:=((?:"[^"]*"|'[^']*'|\S)*))?(?:\s+|$)""")
_HEREDOC = re.compile(r"\d*<<(?P<dash>-?)(?P<space>\s*)(?P<name>[^<]+)")


@dataclass(frozen=True)
class Heredoc:
    name: str
    # As written in the instruction, such as `<<-"EOF"`.
    marker: str
    # Every line ends in a newline. After `<<-`, leading tabs are gone.
    text: str
    # False if the name was quoted.
    expands: bool


@dataclass(frozen=True)
class Instruction:
    keyword: str
    # Its first and last lines, counted from 1, heredocs included.
    line: int
    end_line: int
    # All that follows the keyword and the flags, with continued lines joined.
    text: str
    # The list, where `text` is in the JSON form.
    json: tuple[str, ...] | None = None
    # Names have no dashes, and may repeat. A flag with no value has "true".
    flags: tuple[tuple[str, str], ...] = ()
    heredocs: tuple[Heredoc, ...] = ()
    escape: str = field(default="\\", repr=False)

    def __str__(self) -> str:
        return " ".join([self.keyword, *(f"--{name}={value}" for name, value in self.flags), self.text])

    def flag(self, name: str) -> str | None:
        return dict(self.flags).get(name)

    @property
    def words(self) -> list[str]:
        """The arguments in either form, unexpanded."""
        return list(self.json) if self.json is not None else words.split(self.text, self.escape)

    @property
    def pairs(self) -> list[tuple[str, str | None]]:
        """The names and unexpanded values of ENV or ARG. An ARG with no default has None."""
        found = self.words
        if self.keyword == "ENV" and "=" not in found[0]:
            return [(found[0], self.text[len(found[0]) :].strip() or None)]
        parts = [word.partition("=") for word in found]
        return [(name, value if equals else None) for name, equals, value in parts]

    @property
    def script(self) -> str:
        """What the shell gets from a RUN in the shell form. See also `is_program`."""
        if self.heredocs and self.text == self.heredocs[0].marker:
            return self.heredocs[0].text
        return "\n".join([self.text, *(heredoc.text + heredoc.name for heredoc in self.heredocs)])

    @property
    def is_program(self) -> bool:
        """Whether `script` is a lone heredoc with a `#!` line, and so is run as a file."""
        return bool(self.heredocs) and self.script.startswith("#!")

    @property
    def healthcheck(self) -> dict[str, Any]:
        """What a HEALTHCHECK puts in the image's configuration. It expands no variable."""
        kind, command = [*self.text.split(None, 1), ""][:2]
        if kind.upper() == "NONE" and not command:
            return {"Test": ["NONE"]}
        listed = _json_list(command)
        if kind.upper() != "CMD" or not command or listed == ():
            raise ValueError("write HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE")
        test = ["CMD", *listed] if listed else ["CMD-SHELL", command]
        return health_config(test, {name: value.strip("\"'") for name, value in self.flags})


@dataclass(frozen=True)
class Stage:
    start: Instruction
    # Unexpanded.
    base: str
    # In lower case.
    name: str | None
    instructions: tuple[Instruction, ...]


@dataclass(frozen=True)
class Dockerfile:
    path: Path
    escape: str
    # The ARGs before the first FROM.
    arguments: tuple[Instruction, ...]
    stages: tuple[Stage, ...]

    @property
    def instructions(self) -> Iterator[Instruction]:
        yield from self.arguments
        for stage in self.stages:
            yield stage.start
            yield from stage.instructions


def read_dockerfile(path: Path) -> Dockerfile:
    """Raises InputError, with the line, for anything that is not a Dockerfile."""
    return parse_dockerfile(read_text(path), path)


def parse_dockerfile(text: str, path: Path) -> Dockerfile:
    reader = _LineReader(text)
    try:
        reader.read_directives()
        instructions = list(reader.read_instructions())
    except ValueError as error:
        raise InputError(f"{path}:{reader.first_line}: {error}.") from None
    starts = [index for index, each in enumerate(instructions) if each.keyword == "FROM"]
    if not starts:
        raise InputError(
            f"{path} has no FROM line. Start it with one, such as FROM python:3.11-slim-bookworm."
        )
    for early in instructions[: starts[0]]:
        if early.keyword != "ARG":
            raise InputError(f"{path}:{early.line}: only ARG may come before the first FROM. Move this down.")
    stages: list[Stage] = []
    for begin, end in zip(starts, [*starts[1:], None], strict=True):
        start, *rest = instructions[begin:end]
        name = start.words[2].lower() if len(start.words) == 3 else None
        if name and name in [stage.name for stage in stages]:
            raise InputError(f"{path}:{start.line}: two stages are named {name}. Rename one.")
        stages.append(Stage(start, start.words[0], name, tuple(rest)))
    return Dockerfile(path, reader.escape, tuple(instructions[: starts[0]]), tuple(stages))


class _LineReader:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.read = 0
        self.first_line = 1
        self.escape = "\\"

    def next_line(self) -> str | None:
        if self.read == len(self.lines):
            return None
        self.read += 1
        return self.lines[self.read - 1]

    def next_code(self) -> str | None:
        """The next line that is neither blank nor a comment."""
        while (line := self.next_line()) is not None:
            if line.strip() and not line.lstrip().startswith("#"):
                break
        return line

    def read_directives(self) -> None:
        for number, line in enumerate(self.lines, 1):
            self.first_line = number
            if not (directive := _DIRECTIVE.fullmatch(line)):
                break
            if directive[1].lower() == "escape":
                self.escape = directive[2]
                if self.escape not in ("\\", "`"):
                    raise ValueError("the escape character must be \\ or `")

    def read_instructions(self) -> Iterator[Instruction]:
        while (line := self.next_code()) is not None:
            self.first_line = self.read
            parts = []
            while line.rstrip(" \t").endswith(self.escape):
                parts.append(line.rstrip(" \t")[:-1])
                line = self.next_code() or ""
            if joined := "".join([*parts, line]).strip():
                instruction = self.instruction(joined)
                _check(instruction)
                yield instruction

    def instruction(self, joined: str) -> Instruction:
        written = joined.split(None, 1)[0]
        keyword, text = written.upper(), joined[len(written) :].strip()
        if keyword not in FLAGS:
            raise ValueError(
                f"{written[:40]} is not a Dockerfile instruction. "
                f"Check its spelling, or end the line before with {self.escape}"
            )
        flags = []
        while flag := _FLAG.match(text):
            if flag[1] not in FLAGS[keyword]:
                raise ValueError(f"{keyword} has no flag --{flag[1]}. Remove it")
            flags.append((flag[1], "true" if flag[2] is None else flag[2]))
            text = text[flag.end() :]
        listed = _json_list(text) if keyword in _TAKES_JSON else None
        found = Instruction(keyword, self.first_line, self.read, text, listed, tuple(flags), (), self.escape)
        if keyword not in _TAKES_HEREDOCS or listed is not None or "<<" not in text:
            return found
        markers = [marker for word in words.split(text) if (marker := _HEREDOC.fullmatch(word))]
        heredocs = tuple(filter(None, map(self.heredoc, markers)))
        return replace(found, heredocs=heredocs, end_line=self.read)

    def heredoc(self, marker: re.Match[str]) -> Heredoc | None:
        name, start = re.sub(r"""['"\\]""", "", marker["name"]), self.read
        body: list[str] = []
        while (line := self.next_line()) is not None:
            line = line.lstrip("\t") if marker["dash"] else line
            if line == name:
                return Heredoc(name, marker[0], "".join(body), expands=name == marker["name"])
            body.append(line + "\n")
        if marker["space"] and any("((" in line for line in self.lines[self.first_line - 1 : start]):
            self.read = start
            return None  # A shift, as in $((1 << 4)).
        raise ValueError(f"the heredoc {name} never ends. End it with a line of {name} alone, with no spaces")


def _json_list(text: str) -> tuple[str, ...] | None:
    """Like Docker, take whatever is not a JSON list of strings for the shell form."""
    try:
        value = json.loads(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        return None
    return tuple(value) if isinstance(value, list) and all(isinstance(item, str) for item in value) else None


def _check(instruction: Instruction) -> None:
    keyword, found = instruction.keyword, instruction.words
    if not found and keyword not in ("CMD", "ENTRYPOINT"):
        raise ValueError(f"{keyword} needs an argument")
    if keyword == "FROM" and len(found) != 1 and (len(found) != 3 or found[1].upper() != "AS"):
        raise ValueError("write FROM IMAGE or FROM IMAGE AS NAME, with any comment on a line of its own")
    if keyword in ("COPY", "ADD") and len(found) < 2:
        raise ValueError(f"{keyword} needs a source and a destination")
    if keyword == "SHELL" and instruction.json is None:
        raise ValueError('SHELL needs a JSON list, such as SHELL ["/bin/bash", "-c"]')
    if keyword in ("ENV", "ARG"):
        for name, value in instruction.pairs:
            if not name or (value is None and keyword == "ENV"):
                raise ValueError(f"write {keyword} NAME=VALUE, with quotes round a value that has spaces")
    if keyword in _EXPANDED:
        for text in instruction.json or [instruction.text]:
            words.check(text, instruction.escape)
