"""Checks for answers that an image gives away under no telling name: in git's history, or as a reference."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.authoring.advice import FRESH_HISTORY
from runner.authoring.review.findings import Finding
from runner.authoring.review.images import agents_context, copied_to
from runner.authoring.review.prompts import mentions, written_by
from runner.authoring.review.subject import Subject, TextFile, commands_of
from runner.bundle.dockerfile import Instruction
from runner.common.shell_syntax import ShellCommand

_REFERENCE = re.compile(
    r"(?:^|[/_.-])(?:ref(?:erence)?s?|expected|gold(?:en)?|answers?|solutions?|(?:ground_?)?truth|correct)(?:[/_.-]|$)",
    re.IGNORECASE,
)
_NOT_DATA = (".py", ".sh", ".js", ".md")
_PATH = re.compile(r"[\w./-]*\w")
_TAKES_VALUE = ("-C", "-c", "--git-dir", "--work-tree")
_SHALLOW = re.compile(r"--depth[ =]1\b")


def _last_stage(subject: Subject) -> Iterator[tuple[Instruction, str]]:
    """Each instruction that makes the agent's image, and the working directory that it leaves."""
    dockerfile, workdir = subject.agent_dockerfile, "/"
    for instruction in dockerfile.stages[-1].instructions if dockerfile else ():
        if instruction.keyword == "WORKDIR":
            workdir = _resolved(workdir, instruction.text)
        yield instruction, workdir


def _resolved(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path.strip("\"'")))


def _operands(words: Sequence[str]) -> list[str]:
    return [word for word in words if not word.startswith("-")]


def _image_files(subject: Subject) -> dict[str, int]:
    """The files that the Dockerfile copies in or writes by redirection, each with the line that does so."""
    found: dict[str, int] = {}
    context = agents_context(subject)
    for instruction, workdir in _last_stage(subject):
        for place in copied_to(instruction, context):
            found[_resolved(workdir, place)] = instruction.line
        for command in commands_of(instruction):
            found |= {_resolved(workdir, path): instruction.line for path in command.writes}
            if command.program in ("rm", "mv"):
                gone = tuple(f"{_resolved(workdir, word)}/" for word in _operands(command.words[1:]))
                found = {path: line for path, line in found.items() if not f"{path}/".startswith(gone)}
    return {path: line for path, line in found.items() if not path.startswith(("/dev/", "/tests/"))}


def references(subject: Subject) -> Iterator[Finding]:
    """Find files of the image that the tests read, that no prompt speaks of, and that look like answers."""
    task, files = subject.task, _image_files(subject)
    if not (files and task.environment.dockerfile):
        return
    workdir = task.environment.workdir or [*_last_stage(subject)][-1][1]
    told = "\n".join(step.prompt for step in task.steps)
    outputs = {_resolved(workdir, path) for source in subject.solutions for path in written_by(source)}
    outputs |= {output.path for output in task.record.outputs}
    names = {posixpath.basename(path) for path in outputs}
    read = _read_by_tests(subject, workdir)
    compared = {path for source in subject.tests for path in _compared_with(outputs, source, workdir)}
    reported = set()
    for path, line in files.items():
        name, folder = posixpath.basename(path), posixpath.dirname(path)
        is_telling = bool(_REFERENCE.search(path.removeprefix(workdir))) and not path.endswith(_NOT_DATA)
        in_read_folder = is_telling and _REFERENCE.search(posixpath.basename(folder)) and folder in read
        where = read.get(path) or (read[folder] if in_read_folder else None)
        # Where the output has the same name, a prompt that gives the name speaks of that one.
        is_given = mentions(told, path if name in names else name) or (
            in_read_folder and mentions(told, folder)
        )
        if not where or is_given or path in outputs or line in reported:
            continue
        fix = "Move it to tests/, and have the tests read it from /tests."
        message = f"the agent gets {path}, which the tests read at {where}"
        if path in compared or (is_telling and name in names):
            message += " as the expected output."
            yield subject.finding("answer-in-image", task.environment.dockerfile, line, message, fix)
        elif is_telling:
            message += ", and which is named like an expected output."
            yield subject.finding("suspect-file-in-image", task.environment.dockerfile, line, message, fix)
        else:
            continue
        reported.add(line)


def _read_by_tests(subject: Subject, workdir: str) -> dict[str, str]:
    """Each word of the tests taken as a path, and where it first stands."""
    found: dict[str, str] = {}
    for source in (each for each in subject.tests if each.is_code):
        name = subject.name_of(source.path)
        for number, line in enumerate(source.code.split("\n"), 1):
            # `ROOT / "reference" / "a.txt"` and `join(ROOT, "reference", "a.txt")` are one path each.
            joined = re.sub(r"""["']\)?\s*[/,]\s*f?["']""", "/", line)
            for word in (*_PATH.findall(line), *_PATH.findall(joined)):
                found.setdefault(_resolved(workdir, word), f"{name}:{number}")
    return found


def _compared_with(outputs: set[str], source: TextFile, workdir: str) -> Iterator[str]:
    for command in source.commands:
        paths = {_resolved(workdir, word) for word in _operands(command.words[1:])}
        if command.program in ("cmp", "diff") and paths & outputs:
            yield from paths - outputs


def history(subject: Subject) -> Iterator[Finding]:
    """Find a repository that is moved back to an earlier commit, and keeps the later ones."""
    task = subject.task
    spoken_of = "\n".join([*(step.prompt for step in task.steps), *(one.text for one in subject.solutions)])
    is_deep, is_the_work = False, False
    moved: tuple[Path, int, str] | None = None
    removed: set[str] = set()
    for path, line, command in _set_up(subject):
        verb, *arguments = _git_words(command) or [""]
        places = _operands(arguments)
        if verb in ("clone", "fetch", "commit") and not _SHALLOW.search(" ".join(arguments)):
            is_deep = True
        if verb == "clone" and places:
            name = posixpath.basename(places[-1].rstrip("/")).removesuffix(".git")
            is_the_work = name == "." or mentions(spoken_of, name)
        # A checkout is also how a tool is pinned, whose later commits give nothing away.
        goes_back = verb == "reset" and "--hard" in arguments
        pins = verb in ("checkout", "switch") and is_the_work and not {"--", "-b", "-c"} & {*arguments[-2:-1]}
        if is_deep and (goes_back or pins) and places and places[-1] not in ("HEAD", "."):
            moved, removed = (path, line, verb), set()
        removed |= {verb, *(word.partition("=")[0] for word in arguments)}
        is_pruned = {"reflog", "expire"} <= removed and removed & {"prune", "--prune"}
        is_pruned = is_pruned and removed & {"remote", "update-ref", "tag"}
        if is_pruned or (
            command.program == "rm" and any(".git" in Path(word).parts[-1:] for word in command.words)
        ):
            moved, is_deep = None, False
    if moved:
        message = f"git {moved[2]} leaves the later commits in the repository, and they may hold the answer."
        fix = f"Start its history afresh, by running this in it next: {FRESH_HISTORY}"
        yield subject.finding("later-commits", moved[0], moved[1], message, fix)


def _set_up(subject: Subject) -> Iterator[tuple[Path, int, ShellCommand]]:
    """The commands that prepare the agent's files, with those of each script that the build runs."""
    scripts = {source.path.name: source for source in subject.image_code}
    for instruction, _ in _last_stage(subject):
        assert subject.task.environment.dockerfile
        for command in commands_of(instruction):
            yield subject.task.environment.dockerfile, instruction.line, command
            called = command.words[1:2] if command.program in ("bash", "sh") else command.words[:1]
            for source in filter(None, (scripts.get(posixpath.basename(word)) for word in called)):
                yield from ((source.path, each.line, each) for each in source.commands)
    for source in subject.setups:
        yield from ((source.path, each.line, each) for each in source.commands)


def _git_words(command: ShellCommand) -> list[str]:
    """A git command from its verb on."""
    words = list(command.words[1:]) if command.program == "git" else []
    while words and words[0].startswith("-"):
        del words[: 2 if words[0] in _TAKES_VALUE else 1]
    return words


CHECKS = (references, history)
