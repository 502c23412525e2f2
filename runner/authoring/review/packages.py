"""Checks on what Dockerfiles and scripts install, and on how many CPUs they think they have."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.authoring.review.findings import Finding
from runner.authoring.review.subject import Subject, commands_of, line_at
from runner.common.shell_syntax import ShellCommand

# Options of pip and uv that are followed by a value.
_TAKES_VALUE = re.compile(
    r"-[rceiftpC]|--(requirements?|constraints?|editable|(extra-)?index(-url|-strategy)?|find-links|target|prefix"
    r"|root|root-user-action|python|python-version|platform|trusted-host|cache-dir|timeout|default-timeout"
    r"|retries|proxy|cert|no-binary|only-binary|progress-bar|upgrade-strategy|config-settings|torch-backend)"
)
_INSTALLERS = frozenset({"pip", "setuptools", "wheel"})
_PACKAGE = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[[\w, .-]*\])?\s*((?:[<>~!]=?|==.*\*).*|;.*)?")
_DISTRO_TOOLS = {"apt-get": "install", "apt": "install", "apk": "add", "dnf": "install", "yum": "install"}
_HOST_CPUS = re.compile(
    r"(?:\$\(|`)nproc\b|\bcpu_count\(\)|_NPROCESSORS_ONLN|(?:\s-n|--numprocesses)[ =]?(?:auto|logical)\b"
    r"|\bn_jobs\s*=\s*-1\b"
)


def pip_arguments(command: ShellCommand) -> Sequence[str] | None:
    """What follows `install`, if the command installs Python packages."""
    if not re.fullmatch(r"(pip|python)[\d.]*|uv|pipx", command.program):
        return None
    words = (command.program, *command.words[1:])
    if words[:2] == ("uv", "add"):
        return words[2:]
    before = words[: words.index("install")] if "install" in words else ()
    if any(word.startswith("pip") for word in before) or before == ("uv", "tool"):
        return words[len(before) + 1 :]
    return None


def is_distro_install(command: ShellCommand) -> bool:
    return _DISTRO_TOOLS.get(command.program) in command.words[1:]


def package_names(arguments: Sequence[str]) -> list[str]:
    """The arguments that are neither options nor their values."""
    pairs = zip(("", *arguments), arguments, strict=False)
    return [word for before, word in pairs if not word.startswith("-") and not _TAKES_VALUE.fullmatch(before)]


def values_of(arguments: Sequence[str], *options: str) -> list[str]:
    return [word for before, word in zip(("", *arguments), arguments, strict=False) if before in options]


def _is_unpinned(requirement: str) -> bool:
    match = _PACKAGE.fullmatch(requirement)
    is_file = requirement.endswith((".whl", ".tar.gz", ".zip"))
    return bool(match and match[1].lower() not in _INSTALLERS and not is_file)


def _all_commands(subject: Subject) -> Iterator[tuple[Path, int, ShellCommand]]:
    for path, dockerfile in subject.dockerfiles.items():
        for instruction in dockerfile.instructions:
            yield from ((path, instruction.line, command) for command in commands_of(instruction))
    for source in (*subject.tests, *subject.solutions, *subject.setups):
        yield from ((source.path, command.line, command) for command in source.commands)


def installs(subject: Subject) -> Iterator[Finding]:
    for path, line, command in _all_commands(subject):
        arguments = pip_arguments(command) or ()
        wanted = package_names(arguments)
        if command.program in ("uv", "uvx"):
            wanted += values_of(command.words, "--with", "-w")
        constrained = values_of(arguments, "-c", "--constraint") or "--no-index" in arguments
        if not constrained and (loose := list(filter(_is_unpinned, wanted))):
            yield _unpinned(subject, path, line, loose)
        for name in values_of(arguments, "-r", "--requirement") if not constrained else ():
            yield from _requirements(subject, path.parent, posixpath.basename(name))
        exact = [word for word in command.words if re.fullmatch(r"[a-z0-9][\w.+:-]*=\d[^*]*", word)]
        if is_distro_install(command) and exact:
            message = f"{', '.join(exact)} will vanish from the mirrors at the next update."
            fix = "Drop the version. The base image's tag fixes the release."
            yield subject.finding("pinned-distro-package", path, line, message, fix)


def _requirements(subject: Subject, folder: Path, name: str) -> Iterator[Finding]:
    for source in subject.everything:
        if source.path.name == name and source.path.is_relative_to(folder):
            for number, line in enumerate(source.text.split("\n"), 1):
                if _is_unpinned(requirement := line.partition("#")[0].strip(" \t\\")):
                    yield _unpinned(subject, source.path, number, [requirement])


def _unpinned(subject: Subject, path: Path, line: int, names: list[str]) -> Finding:
    message = f"no exact version is given for {', '.join(names)}, so a new release can change scores."
    return subject.finding("unpinned-package", path, line, message, "Pin each one, as in name==1.2.3.")


def cpu_count(subject: Subject) -> Iterator[Finding]:
    dockerfiles = filter(None, map(subject.source, subject.dockerfiles))
    scripts = [source for source in (*subject.tests, *subject.solutions) if source.is_code]
    for source in (*dockerfiles, *scripts):
        if match := _HOST_CPUS.search(source.code):
            message = (
                "this counts the host's CPUs, not the task's, and on a big machine can exhaust its memory."
            )
            line = line_at(source.code, match.end())
            yield subject.finding("host-cpu-count", source.path, line, message, "Use a fixed number.")


CHECKS = (installs, cpu_count)
