"""What the words of a command are to its program: paths to read or write, text, or names to seek."""

import re
from collections.abc import Sequence
from itertools import pairwise

from runner.common.shell_syntax import ShellCommand
from runner.report.scan import git

PRINTING = ("echo", "printf")
_SEARCHING = ("grep", "egrep", "fgrep", "rg", "ag")
_WRITING = ("tee", "touch", "mkdir", "rm", "chmod", "chown", "chattr", "truncate", "mv")
_COPYING = ("cp", "ln", "install", "rsync")
# The value of one of these options is a pattern or a number, and no path that is opened.
_NOT_A_PATH = re.compile(r"-(i?(path|name|regex|wholename)|-(exclude|ignore|include|glob)[\w-]*)")
_SEARCH_OPTION = re.compile(r"-[ABCemgt]")


def operands(command: ShellCommand) -> list[str]:
    """The words that may be paths which the command opens."""
    program, words = command.program, command.words
    if program in (*PRINTING, "export", "local") or (program == "git" and git.split(words)[0] != "diff"):
        return []
    takes_pattern = program in (*_SEARCHING, "sed", "awk")
    found = [
        word.partition("=")[2] if word.startswith("-") else word
        for before, word in pairwise(words)
        if not (_NOT_A_PATH.fullmatch(before) or _NOT_A_PATH.fullmatch(word.partition("=")[0]))
        if not (takes_pattern and _SEARCH_OPTION.fullmatch(before))
    ]
    # The first is then the pattern, and a loop begins with `NAME in`.
    skipped = 1 if takes_pattern and "-e" not in words else 2 if program == "for" else 0
    found = list(filter(None, found))[skipped:]
    return [words[0], *found] if words and "/" in words[0] and program not in _WRITING else found


def read_and_written(command: ShellCommand) -> tuple[list[str], list[str]]:
    """The operands that the program reads, and those that it writes."""
    paths = operands(command)
    if command.program in _WRITING or (command.program == "sed" and is_in_place(command.words)):
        return [], paths
    return (paths[:-1], paths[-1:]) if command.program in _COPYING else (paths, [])


def is_in_place(words: Sequence[str]) -> bool:
    return any(re.match(r"-[nErs]*i|--in-place", word) for word in words)


def printed(command: ShellCommand) -> str:
    """The text that the command passes on, where it is spelt out in the script."""
    if command.program in PRINTING:
        words = [word for word in command.words[1:] if not re.fullmatch(r"-[neE]+|%s(\\n)?", word)]
        return " ".join(words).replace("\\n", "\n")
    return command.given if command.program in ("cat", "tee") else ""


def sought(command: ShellCommand, piped: ShellCommand | None) -> list[str]:
    """The names that a command seeks, if it is a search. `piped` is the command that reads its output."""
    program, arguments = command.program, command.words[1:]
    if program in (*_SEARCHING, "fd", "locate"):
        return _plain(arguments)[:1]
    if program != "find" and not (program == "ls" and any("R" in word for word in arguments)):
        return []
    words = ("", *arguments, "")
    names = [
        words[at + 1]
        for at in range(1, len(words) - 1)
        if re.fullmatch(r"-i?(name|path|wholename)", words[at])
        if words[at - 1] not in ("-not", "!", "\\!") and "-prune" not in words[at + 2 : at + 3]
    ]
    if piped and piped.program in _SEARCHING and not any(re.match(r"-\w*v", one) for one in piped.words):
        names += _plain(piped.words[1:])[:1]
    return names


def _plain(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if not word.startswith("-")]
