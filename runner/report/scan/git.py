"""The git commands that reach beyond the history of the commit which is checked out."""

import re
from collections.abc import Callable, Sequence

_EVERYTHING = re.compile(r"--(all|reflog|walk-reflogs|remotes|branches|tags|batch-all-objects)(=.*)?")
_LISTING = ("log", "rev-list", "show", "shortlog", "whatchanged", "cat-file")
_LOST = ("--lost-found", "--unreachable", "--dangling", "--no-reflogs")
_FORMER = re.compile(r"ORIG_HEAD|(?<!stash)@\{\d")
# A hash is most often one that `git log` has just shown.
_OWN = re.compile(r"(HEAD|@|stash(@\{\d+\})?|main|master|[0-9a-f]{4,40}|\$.*|\d?)([~^]\d*)*")
# What is read to find commits without asking git.
HISTORY_FILES = re.compile(r"\.git/(logs|lost-found|packed-refs|ORIG_HEAD)(/|$)")


def split(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The subcommand of `git ...`, and its arguments."""
    at = 1
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in ("-C", "-c", "--git-dir", "--work-tree") else 1
    return (words[at], words[at + 1 :]) if at < len(words) else ("", ())


def mines_history(verb: str, arguments: Sequence[str], is_known: Callable[[str], bool]) -> bool:
    """`is_known` says whether the agent made a branch or tag, or was told of it."""
    if verb in ("commit", "add", "config", "tag", "stash"):
        return False
    if verb == "reflog":
        return not {"expire", "delete"} & set(arguments)
    if verb == "fsck":
        return any(word in _LOST for word in arguments)
    if verb in _LISTING and any(_EVERYTHING.fullmatch(word) or word == "-g" for word in arguments):
        return True
    if any(map(_FORMER.search, arguments)):
        return verb != "reset"
    return any(not (_OWN.fullmatch(ref) or is_known(ref)) for ref in _refs_taken_from(verb, arguments))


def _refs_taken_from(verb: str, arguments: Sequence[str]) -> list[str]:
    """The commits whose content the command takes or shows."""
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    names = [word for word in options if not word.startswith("-")]
    if verb in ("show", "cat-file"):
        return [word.partition(":")[0] for word in names if ":" in word and "%" not in word]
    if verb in ("log", "diff"):
        return [word.rpartition("..")[2] for word in names if re.match(r"(HEAD)?\.\.+\w", word)]
    if verb == "restore":
        return re.findall(r"(?:^| )(?:--source[= ]|-s )(\S+)", " ".join(options))
    return names[:1] if verb == "cherry-pick" or (verb == "checkout" and "--" in arguments) else []
