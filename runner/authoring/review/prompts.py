"""Checks on whether the agent is told all that it needs, and nothing that it should not know."""

import posixpath
import re
from collections.abc import Iterator

from runner.authoring.review.findings import Finding
from runner.authoring.review.subject import Subject, TextFile, line_at
from runner.bundle.steps import drop_canary
from runner.bundle.task import Step

_ABSOLUTE = re.compile(r"/(?<![\w./:~}$*)-]/)[\w.-]*[\w-](?:/[\w.-]*[\w-])*")
_SYSTEM = re.compile(r"/(tests|solution|logs|history|tmp|dev|proc|sys|usr|bin|etc|var|lib|opt)(/|$)")
_TOLD_TO_WRITE = re.compile(
    r"\b(?:write|save|create|store|output|put|produce)\b[^.\n]{0,60}?[\s`'\"*]"
    r"((?:\./)?[\w-][\w/-]{0,80}\.(?:txt|json|jsonl|csv|tsv|md|ya?ml|toml|xml|html|py|sh|sql|png|parquet))\b",
    re.IGNORECASE,
)
_EXTENSIONS = {"yaml": "yml", "markdown": ".md", "python": ".py", "text": "", "txt": "", "plain": ""}


def _told_so_far(subject: Subject) -> Iterator[tuple[Step, str]]:
    told = ""
    for step in subject.task.steps:
        told += f"\n{step.prompt}"
        yield step, told


def mentions(text: str, name: str) -> bool:
    literal = re.escape(name)
    return bool(re.search(rf"{literal}(?<![\w.-]{literal})(?![\w-]|\.\w)", text))


def _names_in_full(text: str, path: str) -> bool:
    """Whether the text has the path, whole or as a folder and the rest."""
    splits = [(path[: slash.start()], path[slash.end() :]) for slash in re.finditer("(?<=.)/", path)]
    return mentions(text, path) or any(mentions(text, head) and mentions(text, tail) for head, tail in splits)


def empty(subject: Subject) -> Iterator[Finding]:
    for step in subject.task.steps:
        if (source := subject.source(step.instruction)) and not drop_canary(source.text).strip():
            message = "the instruction is empty."
            yield subject.finding(
                "empty-instruction", step.instruction, 1, message, "Say what the agent must do."
            )


def outputs(subject: Subject) -> Iterator[Finding]:
    judge, judged = subject.task.record.judge, [step for step in subject.task.steps if step.criteria]
    for step, told in _told_so_far(subject):
        for index, path in enumerate(judge.files if judge and step in judged[-1:] else ()):
            if step.instruction.exists() and not _names_in_full(told, path):
                message = f"the judge reads {path}, which the agent is never told to write."
                fix = f"Give that full path in {subject.name_of(step.instruction)}."
                yield subject.in_record("output-not-named", ("judge", "files", index), message, fix)
        for output in step.outputs if step.instruction.exists() else ():
            key = ("outputs", subject.task.record.outputs.index(output))
            instruction = subject.name_of(step.instruction)
            if not _names_in_full(told, output.path):
                message = (
                    f"the agent is never told to write {output.path} by the end of the step {step.name}."
                )
                yield subject.in_record(
                    "output-not-named", key, message, f"Give that full path in {instruction}."
                )
                continue
            kind = output.format.lower()
            spellings = (kind, _EXTENSIONS.get(kind, kind))
            if kind.isalnum() and not any(spelling in told.lower() for spelling in spellings):
                message = f"the agent is never told that {output.path} must be {output.format}."
                yield subject.in_record(
                    "format-not-named", key, message, f"State the format in {instruction}."
                )


def relative_paths(subject: Subject) -> Iterator[Finding]:
    absolute: list[str] = []
    for step in subject.task.steps:
        absolute += _ABSOLUTE.findall(step.prompt)
        # With a folder given in full, a short name has somewhere to be.
        if any("." not in posixpath.basename(path) for path in absolute):
            continue
        text = subject.text(step.instruction)
        for match in _TOLD_TO_WRITE.finditer(text):
            if not any(path.endswith(f"/{match[1].removeprefix('./')}") for path in absolute):
                message = f"{match[1]} is a relative path, so the agent must guess its folder."
                line = line_at(text, match.start(1))
                yield subject.finding("relative-path", step.instruction, line, message, "Give the full path.")


def tested_paths(subject: Subject) -> Iterator[Finding]:
    """Look at each file that the oracle writes and the tests then read."""
    task = subject.task
    declared = [output.path for output in task.record.outputs]
    for step, told in _told_so_far(subject):
        written = {path for source in subject.sources_in([step.solution]) for path in written_by(source)}
        crossing = [*declared, *(artifact.source.rstrip("/") for artifact in step.artifacts)]
        for path, (source, line) in _read_by_tests(subject, step, written).items():
            crosses = any(f"{path}/".startswith(f"{each}/") for each in crossing)
            if step.verifier.mode == "separate" and not crosses:
                message = f"the tests read {path}, which does not cross over to a separate verifier."
                fix = "List it under outputs in record.yaml, or under artifacts in task.toml."
                yield subject.finding("undeclared-output", source.path, line, message, fix)
            if path not in declared and told.strip() and not mentions(told, posixpath.basename(path)):
                message = f"the tests read {path}, which the oracle writes but no instruction names."
                fix = f"Name it in {subject.name_of(step.instruction)}."
                yield subject.finding("tested-path-not-named", source.path, line, message, fix)


def written_by(source: TextFile) -> Iterator[str]:
    for command in source.commands:
        yield from command.writes
    yield from re.findall(r"""open\(\s*["'](/[^"']+)["'],\s*["']w""", source.code)
    yield from re.findall(r"""Path\(["'](/[^"']+)["']\)\.write_""", source.code)


def _read_by_tests(subject: Subject, step: Step, paths: set[str]) -> dict[str, tuple[TextFile, int]]:
    found: dict[str, tuple[TextFile, int]] = {}
    # Tests that all steps share may not read a file until the last of them.
    shared = len(subject.task.steps) > 1 and step is not subject.task.steps[-1]
    own = [folder for folder in step.tests if not shared or folder.parent != subject.task.path]
    for source in subject.sources_in(own) if paths else ():
        for match in _ABSOLUTE.finditer(source.code) if source.is_code else ():
            if match[0] in paths and not _SYSTEM.match(match[0]):
                found.setdefault(match[0], (source, line_at(source.code, match.start())))
    return found


def trap_names(subject: Subject) -> Iterator[Finding]:
    """Find prompts that name a trap.

    A trap's name may be an everyday term, so it counts only beside the word "trap".
    """
    names = [trap.name for trap in subject.task.record.traps]
    for path in filter(None, [*(step.instruction for step in subject.task.steps), subject.task.conventions]):
        text = subject.text(path)
        for name in names if "trap" in text.lower() else ():
            if match := re.search(
                rf"(?i)\btraps?\b[^\n]{{0,80}}{re.escape(name)}|{re.escape(name)}\W+trap", text
            ):
                message = f"the prompt gives away the trap {name}."
                fix = "State the rule, and leave the trap for the agent to notice."
                yield subject.finding("trap-named", path, line_at(text, match.start()), message, fix)


CHECKS = (empty, outputs, relative_paths, tested_paths, trap_names)
