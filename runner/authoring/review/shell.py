"""Just enough of the shell's grammar to see which commands a script runs, and what guards them."""

import posixpath
import re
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

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0]) if self.words else ""


def commands(script: str) -> list[ShellCommand]:
    found = []
    words: list[str] = []
    writes: list[str] = []
    start, redirect = 1, ""
    for line, kind, text in _tokens(script + "\n"):
        if kind == "operator":
            if words or writes:
                found.append(_command(start, words, writes, text))
            words, writes, redirect = [], [], ""
            continue
        start = start if words or writes else line
        if kind == "redirect":
            redirect = "" if ">&" in text else text
            continue
        word = re.sub(r"""["']""", "", text)
        if not redirect:
            words.append(word)
        elif ">" in redirect:
            writes.append(word)
        redirect = ""
    return found


def _tokens(script: str) -> Iterator[tuple[int, str, str]]:
    """Each word, redirection and operator with its line. Comments and here-documents are passed over."""
    position, line = 0, 1
    markers: list[str] = []
    while token := _TOKEN.match(script, position):
        kind, end = str(token.lastgroup), token.end()
        if kind == "heredoc":
            markers.append(token["marker"])
        elif kind not in ("skip", "other"):
            yield line, kind, token[0]
        while markers and token[0] == "\n":
            closing = re.compile(rf"^\t*{re.escape(markers.pop(0))}\n", re.MULTILINE).search(script, end)
            end = closing.end() if closing else len(script)
        line += script.count("\n", position, end)
        position = end


def _command(line: int, words: list[str], writes: list[str], then: str) -> ShellCommand:
    keywords = next((index for index, word in enumerate(words) if word not in _KEYWORDS), len(words))
    program = keywords
    while program < len(words) and (
        words[program] in _WRAPPERS or _NOT_THE_PROGRAM.fullmatch(words[program])
    ):
        program += 1
    # `command -v curl` runs nothing.
    run = () if words[keywords : keywords + 2] == ["command", "-v"] else tuple(words[program:])
    return ShellCommand(
        line, tuple(words[:keywords]), run, tuple(writes), then, any("$?" in word for word in words)
    )
