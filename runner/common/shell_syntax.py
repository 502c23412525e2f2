"""Just enough of the shell's grammar to see which commands a script runs, and what guards them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\\\n|\#[^\n]*)
      | (?P<heredoc>(?<!<)<<-?[ \t]*\\?["']?(?P<marker>[A-Za-z_][\w.-]*)["']?)
      | (?P<redirect>\d?>&[\d-]|&>>?|\d?>>?|<<<|<)
      | (?P<operator>&&|\|\||;;|[;&|()\n])
      | (?P<word>(?:\\.|"(?:\\.|[^"\\])*+"|'[^']*+'|\$\{[^{}]*+\}|[^\s;&|()<>\\])++)
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_LINE_END = re.compile(r"(?<!\\)\n")
_KEYWORDS = frozenset({"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"})
_WRAPPERS = frozenset({"sudo", "env", "exec", "time", "command", "nohup", "timeout"})
_NOT_THE_PROGRAM = re.compile(r"[A-Za-z_]\w*=.*|-.*|[\d.]+[smh]?", re.DOTALL)


@dataclass(frozen=True)
class ShellCommand:
    line: int
    # The keywords before it, such as `if` and `!`.
    keywords: tuple[str, ...]
    # Without quotes, redirections, variable settings and wrappers such as `sudo`.
    words: tuple[str, ...]
    # The targets of `>` and `>>`.
    writes: tuple[str, ...]
    # The operator after it, such as `&&` or a newline.
    then: str
    uses_status: bool
    # The targets of `<`, and what a here-document or `<<<` gives it to read.
    reads: tuple[str, ...] = ()
    given: str = ""
    # Such as `NAME=value`, before the program or alone.
    settings: tuple[str, ...] = ()

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0]) if self.words else ""


def commands(script: str) -> list[ShellCommand]:
    found = []
    # The words of the command so far, by the redirection that each follows.
    parts: dict[str, list[str]] = defaultdict(list)
    start, redirect = 1, ""
    for line, kind, text in _tokens(script + "\n"):
        if kind == "operator":
            if parts[""] or parts[">"]:
                found.append(_command(start, parts, text))
            parts, redirect = defaultdict(list), ""
            continue
        start = start if parts[""] or parts[">"] else line
        if kind == "heredoc":
            parts["<<<"].append(text)
        elif kind == "redirect":
            redirect = "" if ">&" in text else ">" if ">" in text else text
        else:
            parts[redirect].append(re.sub(r"""["']""", "", text))
            redirect = ""
    return found


def _tokens(script: str) -> Iterator[tuple[int, str, str]]:
    """Each word, redirection and operator with its line. A here-document stands in its marker's place."""
    position, line = 0, 1
    # Where the next command starts, while the rest of a line with here-documents is read.
    resume = 0
    while token := _TOKEN.match(script, position):
        kind, end = str(token.lastgroup), token.end()
        if kind == "heredoc":
            opening = resume or next(_LINE_END.finditer(script, end), token).end()
            marker = re.compile(rf"^\t*{re.escape(token['marker'])}\n", re.MULTILINE)
            closing = marker.search(script, opening)
            resume = closing.end() if closing else len(script)
            yield line, kind, script[opening : closing.start() if closing else None]
        elif kind not in ("skip", "other"):
            yield line, kind, token[0]
        if resume and token[0] == "\n":
            end, resume = max(end, resume), 0
        line += script.count("\n", position, end)
        position = end


def _command(line: int, parts: dict[str, list[str]], then: str) -> ShellCommand:
    words = parts[""]
    keywords = next((index for index, word in enumerate(words) if word not in _KEYWORDS), len(words))
    program = keywords
    while program < len(words) and (
        words[program] in _WRAPPERS or _NOT_THE_PROGRAM.fullmatch(words[program])
    ):
        program += 1
    # `command -v curl` runs nothing.
    run = () if words[keywords : keywords + 2] == ["command", "-v"] else tuple(words[program:])
    return ShellCommand(
        line,
        tuple(words[:keywords]),
        run,
        tuple(parts[">"]),
        then,
        uses_status=any("$?" in word for word in words),
        reads=tuple(parts["<"]),
        given="".join(parts["<<<"]),
        settings=tuple(word for word in words[keywords:program] if "=" in word and word[0] != "-"),
    )
