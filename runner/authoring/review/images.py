"""Checks on what goes into an image."""

import contextlib
import filecmp
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.authoring.review.findings import Finding
from runner.authoring.review.subject import Subject
from runner.bundle import dockerfile_words
from runner.bundle.contents import list_files
from runner.bundle.dockerfile import Dockerfile, Instruction
from runner.bundle.task import Environment
from runner.sandbox.image.context import context_files, tree_pattern
from runner.sandbox.image.stages import StageScope, declare_arguments
from runner.sandbox.protocol import ImageSource

_ANSWER_NAME = re.compile(
    r"(?:^|/)(?:expected|answers?|answer[_-]key|golden|ground[_-]?truth|reference[_-]solution)"
    r"(?:[_-](?:outputs?|results?|answers?))?(?:[./]|$)|(?:^|/)(?:solve|solution)\.sh$|^solution/",
    re.IGNORECASE,
)
_ENTRY_POINTS = ("test.sh", "solve.sh", "test_outputs.py", "verify.py")
_PRIVATE_PLACE = re.compile(r"(?:\.\./)*(?:tests|solution|traps|steps/[^/]+/(?:tests|solution))(?:/|$)")
_GENERATOR = re.compile(r"(?:\.\./)*seed(?:/|$)")
ADD_A_TAG = "Add a version tag or a digest."
_KEEP_OUT = "Keep it out of the image. The runner supplies tests and solutions when they are due."


def is_untagged(image: str) -> bool:
    tag = image.rpartition("/")[2].partition(":")[2]
    return "@" not in image and "$" not in image and image != "scratch" and tag in ("", "latest")


def bases(subject: Subject) -> Iterator[Finding]:
    def untagged(image: str) -> tuple[str, str]:
        return f"the image {image} has no version, so it will change.", ADD_A_TAG

    for environment in subject.environments:
        if environment.image and is_untagged(environment.image):
            table = (
                ("environment",) if environment is subject.task.environment else ("verifier", "environment")
            )
            yield subject.in_config("untagged-base", (*table, "docker_image"), *untagged(environment.image))
    for path, dockerfile in subject.dockerfiles.items():
        names = {stage.name for stage in dockerfile.stages}
        for stage in dockerfile.stages:
            base = _expanded(stage.base, dockerfile)
            if base.lower() not in names and is_untagged(base):
                yield subject.finding("untagged-base", path, stage.start.line, *untagged(base))
            platform = _expanded(stage.start.flag("platform") or "", dockerfile)
            if "/" in platform:
                message = f"the platform is fixed at {platform}, so other machines emulate it or fail."
                yield subject.finding(
                    "forced-architecture", path, stage.start.line, message, "Drop --platform."
                )


def _expanded(word: str, dockerfile: Dockerfile) -> str:
    """The word with the defaults of the first ARGs filled in. Other variables stay as they are."""
    scope = StageScope(arguments={name: f"${name}" for name in re.findall(r"\$\{?(\w+)\}?(?![:\w-])", word)})
    with contextlib.suppress(ValueError):
        for instruction in dockerfile.arguments:
            scope = declare_arguments(instruction, scope, {}, {})
        return dockerfile_words.expand(word, scope.variables, dockerfile.escape)
    return "$unknown"


def copies(subject: Subject) -> Iterator[Finding]:
    for environment in subject.environments:
        dockerfile = environment.dockerfile and subject.dockerfiles.get(environment.dockerfile)
        if dockerfile:
            yield from _copies(subject, environment, dockerfile)
    delivered = [subject.task.environment.workdir_files, *(step.workdir for step in subject.task.steps)]
    for folder in filter(None, delivered):
        yield from _leaks(subject, list_files(folder, use_ignore_file=False), None, 1)


def _copies(subject: Subject, environment: Environment, dockerfile: Dockerfile) -> Iterator[Finding]:
    wanted = [(each, source) for each in dockerfile.instructions for source in _local_sources(each)]
    if not wanted:
        return
    context = _context(environment)
    for_agent = dockerfile.path == subject.task.environment.dockerfile
    for instruction, source in wanted:
        path, line = dockerfile.path, instruction.line
        copied = _matching(source, context)
        if copied and for_agent:
            yield from _leaks(subject, copied, path, line)
        elif not copied and for_agent and _is_private(subject, source):
            message = f"{instruction.keyword} asks for {source}, which the agent must not see."
            yield subject.finding("answer-in-image", path, line, message, _KEEP_OUT)
        elif not copied and not re.search(r"[*?\[]", source) and not _through_link(source, context):
            message = f"{source} is not in the build's context, so the build will fail."
            fix = f"Put it under {subject.name_of(path.parent)}/, and check .dockerignore."
            yield subject.finding("copy-missing", path, line, message, fix)


def _is_private(subject: Subject, source: str) -> bool:
    """A folder named `seed` is private only if it holds the generator. Otherwise it is starter files."""
    return bool(_PRIVATE_PLACE.match(source) or (subject.task.generator and _GENERATOR.match(source)))


def _context(environment: Environment) -> dict[str, Path]:
    image = ImageSource(
        dockerfile=environment.dockerfile, context=environment.context, hidden=environment.hidden
    )
    return {file.name: file.path for file in context_files(image)}


def agents_context(subject: Subject) -> dict[str, Path]:
    """The files that the agent's Dockerfile can copy, by name. Empty if it copies none."""
    dockerfile = subject.agent_dockerfile
    copies_any = dockerfile and any(map(_local_sources, dockerfile.instructions))
    return _context(subject.task.environment) if copies_any else {}


def copied_to(instruction: Instruction, context: Mapping[str, Path]) -> Iterator[str]:
    """Where a COPY or an ADD puts each file that is not empty, perhaps as a relative path."""
    for source in _local_sources(instruction):
        target = instruction.words[-1].strip("\"'")
        for name, path in _matching(source, context).items():
            if not (path.is_file() and path.stat().st_size):
                continue
            if source == "." or name.startswith(f"{source}/"):
                yield posixpath.join(target, name.removeprefix(f"{source}/"))
            else:
                is_folder = target.endswith(("/", ".")) or name != source
                yield posixpath.join(target, posixpath.basename(name)) if is_folder else target


def _local_sources(instruction: Instruction) -> list[str]:
    if instruction.keyword not in ("COPY", "ADD") or instruction.flag("from"):
        return []
    local = [word for word in instruction.words[:-1] if not re.search(r"\$|^<<|://|^git@", word)]
    return [posixpath.normpath(word.strip("\"'")).lstrip("/") or "." for word in local]


def _matching(source: str, context: Mapping[str, Path]) -> dict[str, Path]:
    if source == ".":
        return dict(context)
    try:
        pattern = tree_pattern(re.sub(r"^(\.\./)+", "", source))
    except re.error:
        return {}
    return {name: path for name, path in context.items() if pattern.fullmatch(name)}


def _through_link(source: str, context: Mapping[str, Path]) -> bool:
    return any(source.startswith(f"{name}/") and path.is_symlink() for name, path in context.items())


def _leaks(subject: Subject, copied: Mapping[str, Path], file: Path | None, line: int) -> Iterator[Finding]:
    """Look among the files that the agent gets. A finding is placed in `file`, else in the file itself."""
    private = [
        source.path
        for source in (*subject.tests, *subject.solutions)
        if source.text.strip()
        and (source.path.name in _ENTRY_POINTS or _ANSWER_NAME.search(source.path.name))
    ]
    private += [subject.task.table.file] if subject.task.table else []
    suspects = {}
    for name, path in copied.items():
        if path.name == ".git":
            suspects["is git history, which may hold the answer"] = name
        if path.is_symlink() or not path.is_file():
            continue
        if twin := next((each for each in private if filecmp.cmp(each, path, shallow=False)), None):
            message = f"the agent gets {name}, which is a copy of {subject.name_of(twin)}."
            yield subject.finding("answer-in-image", file or path, line, message, _KEEP_OUT)
        elif _ANSWER_NAME.search(name) and path.stat().st_size and not _is_shown(subject, path):
            suspects.setdefault("is named like an answer or a solution", name)
    for cause, name in suspects.items():
        fix = "Keep it out of the image, or waive this if the agent is meant to have it."
        message = f"the agent gets {name}, which {cause}."
        yield subject.finding("suspect-file-in-image", file or copied[name], line, message, fix)


def _is_shown(subject: Subject, path: Path) -> bool:
    return any(path.name in step.prompt for step in subject.task.steps)


def destinations(subject: Subject) -> Iterator[Finding]:
    if not (dockerfile := subject.agent_dockerfile):
        return
    for each in dockerfile.stages[-1].instructions:
        if each.keyword in ("COPY", "ADD") and (place := re.match(r"/(tests|solution)(/|$)", each.words[-1])):
            message = f"this puts files in /{place[1]}, where the agent can read them."
            yield subject.finding("answer-in-image", dockerfile.path, each.line, message, _KEEP_OUT)


CHECKS = (bases, copies, destinations)
