"""Reading the opening of a test.sh: its first commands, as far as each installs or looks at no work.

`common.shell_syntax` guesses at any script. This must be certain, so it stops at whatever it does not know.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Tool = Literal["pip", "venv", "uv", "apt"]
# Gives the text of a file under /tests, or None if the bundle has none.
ReadTestFile = Callable[[str], str | None]

_SHEBANG = re.compile(r"#! ?(?:/usr/bin/env |(?:/usr)?/bin/)(bash|sh)(?: -[eux]+)? *\n")
_SPACE = r"(?:[ \t]|\\\n)"
_BETWEEN = re.compile(r"(?:[ \t\n]|\\\n|#[^\n]*)*")
_VARIABLE = r"\$(?:(?:HOME|PATH)\b|\{(?:HOME|PATH)\})"
_WORD = rf"""(?:[\w@%+=:,./~\[\]-]|{_VARIABLE}|'[^'\n]*'|"(?:[^"$`\\\n]|{_VARIABLE})*")++"""
_REWARD = r"/logs/verifier/reward\.(?:txt|json)"
_COMMAND = re.compile(
    rf"(?P<words>{_WORD}(?:{_SPACE}++(?!\d+[<>]){_WORD})*+)"
    rf"(?P<quiet>(?:{_SPACE}*+(?:[12&]?> ?/dev/null|2>&1))*+(?:{_SPACE}*+\| ?tail -(?:n ?)?\d+)?)"
    rf"(?P<reward> *> ?{_REWARD})?",
    re.ASCII,
)
_END = re.compile(
    rf"(?:{_SPACE}*+\|\| ?(?:true|:|exit \d+))?(?:[ \t]+#[^\n]*|{_SPACE}*+)(?:&&|;(?!;)|\n|\Z)", re.ASCII
)
_OR_ELSE = re.compile(rf"{_SPACE}*+\|\|")
# Two pieces that most published tests have, word for word.
_UV_INSTALLER = re.compile(r"(curl -[LsSf]+ https://astral\.sh/uv/(?:[\d.]+/)?install\.sh) \| sh")
_WORKDIR_CHECK = re.compile(r'if \[ "\$PWD" = "/" \]; then\s+echo "[^"$`\\]*"\s+exit 1\s+fi')
_CLEAR_LISTS = re.compile(r"rm -rf /var/lib/apt/lists/\*")

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*")
_PYTHON = re.compile(r"(/[\w./-]+/)?python(3(\.\d+)?)?")
_PIP = re.compile(r"(/[\w./-]+/)?pip(3(\.\d+)?)?")
_VERSION = r"(?:[=~!<>]=|[<>]) ?[\w.*+!]+"
_REQUIREMENT = re.compile(rf"[A-Za-z0-9][\w.-]*(\[[\w,.-]+\])? ?({_VERSION}(, ?{_VERSION})*)?", re.ASCII)
_PINNED = re.compile(r"[^=<>]+== ?[\w.+!]+")
_LOCAL_FILE = re.compile(r".*\.(whl|zip|tar|t[gbxl]z|gz|bz2|xz|lz|lzma|zst|deb)(\[.*)?", re.IGNORECASE)
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9]([a-z0-9.+-]*[a-z0-9+])?(=[\w.:+~-]+)?")
_SHELL_OPTIONS = re.compile(r"([-+]([eux]+|[eux]*o (pipefail|errexit|nounset|xtrace)) ?)+")
_SOURCED = re.compile(r".*/bin/activate|(\$HOME|\$\{HOME\}|~|/root)/\.local/bin/env")

_PIP_FLAGS = re.compile(
    r"-[qvU]+|--(quiet|upgrade|user|system|pre|break-system-packages|no-(cache|cache-dir|input|deps|index|color"
    r"|compile|progress|warn-script-location)|disable-pip-version-check|force-reinstall|ignore-installed"
    r"|prefer-binary)"
)
# Options that take a value, and the values that lead to nothing of the agent's.
_PIP_OPTIONS = {
    r"--(retries|(default-)?timeout|root-user-action|progress-bar|only-binary|trusted-host)": r"[\w.:-]+",
    r"-i|--index-url|--default-index": r"https?://\S+",
    r"-f|--find-links": r"(https?:/)?/\S+",
    r"-p|--python": r"(python)?3[\d.]*",
    r"-w|--with": _REQUIREMENT.pattern,
    r"-r|--requirement": r"/tests/[\w./-]+",
}
_APT_FLAGS = re.compile(r"-[qy]+|--(yes|assume-yes|quiet|no-install-recommends|no-install-suggests)")


@dataclass(frozen=True)
class Statement:
    """One command of an opening."""

    # What a fill runs for it.
    text: str
    # None for one that only sets the shell up, such as `export`.
    tool: Tool | None = None
    program: str = ""
    # Where it is in the script, if the cache stands in for it. Other commands run in every trial.
    span: tuple[int, int] | None = None
    # Whether every package that it names has an exact version.
    pinned: bool = True
    # Paths that it reads or makes. A relative one starts at the shell's working directory.
    paths: Sequence[str] = ()
    # Requirements files of the tests, with their text.
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Opening:
    script: str
    shell: str
    statements: Sequence[Statement]

    @property
    def pinned(self) -> bool:
        return all(one.pinned for one in self.statements)

    @property
    def needs_uv_cache(self) -> bool:
        """Whether the script may run anything from uv's cache, which otherwise only doubles each file."""
        return bool(re.search(r"(?i)\buvx\b|\buv (?!pip install|venv)|offline", self.script))

    def without_installs(self) -> str:
        """The script with an `echo` for each install command. Every line keeps its number."""
        script = self.script
        for one in reversed(self.statements):
            if one.span:
                start, end = one.span
                said = " ".join(script[start:end].replace("\\\n", " ").split())
                breaks = " \\\n" * script.count("\n", start, end)
                echo = f"echo{breaks} {shlex.quote(f'From the install cache: {said}')}"
                script = script[:start] + echo + script[end:]
        return script


def read_opening(script: str, read: ReadTestFile) -> Opening | None:
    """None if the script does not start by installing."""
    shebang = _SHEBANG.match(script)
    if script.startswith("#!") and not shebang:
        return None
    shell = shebang[1] if shebang else "bash"
    statements = list(_statements(script, shell, read))
    while statements and not statements[-1].tool:
        statements.pop()
    return Opening(script, shell, statements) if statements else None


def _statements(script: str, shell: str, read: ReadTestFile) -> Iterator[Statement]:
    position = 0
    while between := _BETWEEN.match(script, position):
        if not (found := _statement(script, between.end(), shell, read)):
            return
        statement, position = found
        # uvx goes on to run the tests. What follows another `||` is skipped, since the command succeeded.
        if statement.program == "uvx" or not (end := _END.match(script, position)):
            if statement.program == "uvx" or _OR_ELSE.match(script, position):
                yield statement
            return
        yield statement
        position = end.end()


def _statement(script: str, start: int, shell: str, read: ReadTestFile) -> tuple[Statement, int] | None:
    """The command at `start` and where it ends, if it can be part of an opening."""
    if match := _WORKDIR_CHECK.match(script, start):
        return Statement(match[0]), match.end()
    if match := _CLEAR_LISTS.match(script, start):
        return Statement(match[0], "apt", "rm", match.span()), match.end()
    if match := _UV_INSTALLER.match(script, start):
        # A pipe would hide a failed download.
        text = f"{match[1]} -o /logs/verifier/uv.sh && sh /logs/verifier/uv.sh"
        return Statement(text, "uv", "curl", match.span(), pinned=False), match.end()
    if not (match := _COMMAND.match(script, start)) or (shell == "sh" and "&>" in match["quiet"]):
        return None
    text = match["words"]
    words = shlex.split(text.replace("\\\n", " "))
    is_plain = words[0] == "echo" or not (match["reward"] or "|" in match["quiet"])
    if is_plain and (setting := _shell_setting(text, words)):
        return setting, match.end()
    if match["reward"] or "$" in text or not (install := _install(text, words, read)):
        return None
    return (install if install.program == "uvx" else replace(install, span=match.span())), match.end()


def _shell_setting(text: str, words: Sequence[str]) -> Statement | None:
    match words:
        case ["echo", *_] | ["mkdir", "-p", "/logs/verifier"]:
            return Statement(":")
        case ["set", *options] if _SHELL_OPTIONS.fullmatch(" ".join(options)):
            return Statement(text)
        case ["export", *settings] | [*settings] if all(map(_ASSIGNMENT.fullmatch, settings)):
            return Statement(text)
        case ["cd", folder] if folder.startswith("/"):
            return Statement(text)
        case ["source" | ".", path] if _SOURCED.fullmatch(path):
            return Statement(text, paths=[path.removesuffix("/bin/activate")])
    return None


def _install(text: str, words: list[str], read: ReadTestFile) -> Statement | None:
    if words[0].startswith("DEBIAN_FRONTEND=") or re.fullmatch(r"PIP_[A-Z_]+=(1|true|ignore|off)", words[0]):
        words = words[1:]
    match words:
        case ["apt-get" | "apt" as program, *arguments]:
            return Statement(text, "apt", program, pinned=False) if _is_apt_install(arguments) else None
        case [program, "install", *arguments] if _PIP.fullmatch(program):
            return _with_packages(Statement(text, "pip", program), arguments, read)
        case [program, "-m", "pip", "install", *arguments] if _PYTHON.fullmatch(program):
            return _with_packages(Statement(text, "pip", program), arguments, read)
        case ["uv", "pip", "install", *arguments]:
            return _with_packages(Statement(text, "uv", "uv"), arguments, read)
        case [program, "-m", "venv", folder] if _PYTHON.fullmatch(program) and folder[:1] not in "-":
            return Statement(text, "venv", program, paths=[folder])
        case ["uv", "venv", folder] if folder[:1] not in "-":
            return Statement(text, "uv", "uv", paths=[folder])
        case ["uvx", *arguments] if "pytest" in arguments:
            # It cannot be left out, since it runs the tests too. A fill leaves uv's own cache warm for it.
            arguments = arguments[: arguments.index("pytest") + 1]
            text = shlex.join(["uvx", *arguments, "--version"])
            return _with_packages(Statement(text, "uv", "uvx"), arguments, read)
    return None


def _is_apt_install(arguments: Sequence[str]) -> bool:
    match [one for one in arguments if not _APT_FLAGS.fullmatch(one)]:
        case ["update" | "clean"]:
            return True
        case ["install", *names]:
            return all(_DEBIAN_PACKAGE.fullmatch(one) and not _LOCAL_FILE.fullmatch(one) for one in names)
    return False


def _with_packages(install: Statement, arguments: Sequence[str], read: ReadTestFile) -> Statement | None:
    """None unless all that it installs is named as on an index."""
    requirements, paths, files = list[str](), list[str](), dict[str, str]()
    remaining = iter(arguments)
    for word in remaining:
        if not word.startswith("-"):
            requirements.append(word)
        elif not _PIP_FLAGS.fullmatch(word):
            option, _, value = word.partition("=")
            value = value or next(remaining, "")
            if not any(re.fullmatch(a, option) and re.fullmatch(b, value) for a, b in _PIP_OPTIONS.items()):
                return None
            if option in ("-r", "--requirement"):
                if (text := read(value)) is None:
                    return None
                files[value] = text
                requirements += filter(None, (re.sub(r"(^|\s)#.*", "", x).strip() for x in text.splitlines()))
            elif option in ("-w", "--with"):
                requirements.append(value)
            elif value.startswith("/"):
                paths.append(value)
    if not all(_REQUIREMENT.fullmatch(one) and not _LOCAL_FILE.fullmatch(one) for one in requirements):
        return None
    return replace(install, pinned=all(map(_PINNED.fullmatch, requirements)), paths=paths, files=files)
