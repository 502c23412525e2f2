"""Resolves a Dockerfile for either back end: the stages it needs, their bases, and each line's variables.

Nothing is built here. A back end walks the result, and runs each line or writes it out for its engine.
"""

import csv
import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from runner.bundle import dockerfile_words as words
from runner.bundle.dockerfile import Dockerfile, Instruction, parse_dockerfile
from runner.sandbox.protocol import BuildError

DEFAULT_SHELL = ("/bin/sh", "-c")
# The stage or image in `RUN --mount=from=NAME`.
MOUNT_SOURCE = re.compile(r"(?<=\bfrom=)[^,]+")

# A back end's own record of an image.
Base = TypeVar("Base")


@dataclass(frozen=True)
class StageScope:
    """What earlier lines and the base image have set, at one point in a stage."""

    env: Mapping[str, str] = field(default_factory=dict)
    shell: tuple[str, ...] = DEFAULT_SHELL
    # ONBUILD lines, which run at the start of a stage that is built on this one.
    triggers: tuple[str, ...] = ()
    # The ARGs that no later ENV has replaced.
    arguments: Mapping[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        """What `$NAME` and a RUN see. As in BuildKit, the later of an ENV and an ARG wins."""
        return {**self.env, **self.arguments}


@dataclass(frozen=True)
class CacheMount:
    """A `RUN --mount=type=cache`."""

    # It may be relative to the working directory.
    target: str
    owner: tuple[int, int]
    mode: int


def clean_path(path: str) -> str:
    """The path from the top, with no way above it, and no slash at either end."""
    return posixpath.normpath("/" + path).strip("/")


def is_glob(path: str) -> bool:
    return re.search(r"[*?\[]", path) is not None


def mount_options(value: str) -> dict[str, str]:
    """The fields of a `--mount`, with their names and the type in lower case."""
    fields = (each.partition("=") for each in next(csv.reader([value]), []))
    options = {name.lower(): text for name, _, text in fields}
    return {**options, "type": options.get("type", "bind").lower()}


def _cache_mount(options: Mapping[str, str]) -> CacheMount:
    target = options.get("target") or options.get("dst") or options.get("destination")
    if not target:
        raise ValueError("a cache mount needs a folder. Add target=FOLDER")
    uid, gid, mode = options.get("uid", "0"), options.get("gid", "0"), options.get("mode", "755")
    if not (uid.isdecimal() and gid.isdecimal() and re.fullmatch("0*[0-7]{1,4}", mode)):
        raise ValueError("a cache mount takes numbers, such as uid=1000,gid=1000,mode=0755")
    return CacheMount(target, (int(uid), int(gid)), int(mode, 8))


@dataclass(frozen=True)
class ResolvedLine(Generic[Base]):
    """An instruction, with the scope before and after it."""

    instruction: Instruction
    before: StageScope
    after: StageScope
    # The stages and images that it reads, by their names as written.
    sources: Mapping[str, "ResolvedStage[Base] | Base"] = field(default_factory=dict)

    def expand(self, word: str) -> str:
        return words.expand(word, self.before.variables, self.instruction.escape)

    @property
    def platform(self) -> str:
        """What FROM's --platform asks for, if anything."""
        return self.expand(self.instruction.flag("platform") or "")

    @property
    def paths(self) -> list[str]:
        """The sources of a COPY or an ADD other than heredocs, then its destination."""
        markers = [heredoc.marker for heredoc in self.instruction.heredocs]
        return [self.expand(word) for word in self.instruction.words if word not in markers]

    @property
    def heredocs(self) -> list[tuple[str, str]]:
        """The name and text of each file that a COPY or an ADD spells out."""
        variables = self.before.variables
        return [
            (each.name, words.expand_heredoc(each.text, variables) if each.expands else each.text)
            for each in self.instruction.heredocs
        ]

    def is_cache(self, flag: str, value: str) -> bool:
        """Whether this flag of a RUN is a cache mount."""
        return flag == "mount" and mount_options(self.expand(value))["type"] == "cache"

    @property
    def caches(self) -> list[CacheMount]:
        mounts = [value for name, value in self.instruction.flags if self.is_cache(name, value)]
        return [_cache_mount(mount_options(self.expand(value))) for value in mounts]

    @property
    def interpreter(self) -> list[str]:
        """The program, and its argument, in the `#!` line of a RUN for which `is_program` holds."""
        return self.instruction.script[2:].partition("\n")[0].strip().split(None, 1)

    @property
    def argv(self) -> tuple[str, ...]:
        """The command of any other RUN, or of a CMD or an ENTRYPOINT."""
        listed = self.instruction.json
        return (*self.before.shell, self.instruction.script) if listed is None else listed


@dataclass(frozen=True, eq=False)
class ResolvedStage(Generic[Base]):
    index: int
    start: ResolvedLine[Base]
    parent: "ResolvedStage[Base] | Base"
    lines: tuple[ResolvedLine[Base], ...]
    # As it is after the last line.
    scope: StageScope


@dataclass
class StageResolver(Generic[Base]):
    dockerfile: Dockerfile
    build_args: Mapping[str, str]
    architecture: str
    # Gives the image of this name, which the line asks for, and the scope that it starts a stage with.
    find_base: Callable[[str, ResolvedLine[Base]], tuple[Base, StageScope]]
    # Surrounds the work on each instruction, to add its place to an error. Bad syntax is a ValueError.
    locate_errors: Callable[[Instruction], AbstractContextManager[object]]
    # Whether ONBUILD lines are put among a stage's own. A Docker engine runs them by itself.
    inlines_triggers: bool = True
    # Whether the builder has `RUN --mount=from=NAME`, so that what it names is needed.
    mounts_stages: bool = False

    def __post_init__(self) -> None:
        arch = self.architecture
        own = {"PLATFORM": f"linux/{arch}", "OS": "linux", "ARCH": arch, "VARIANT": ""}
        # The ARGs before the first FROM, and those that BuildKit sets by itself.
        self._globals = {side + name: value for side in ("BUILD", "TARGET") for name, value in own.items()}
        self._resolved: dict[int, ResolvedStage[Base]] = {}

    def resolve(self, target: str | None = None) -> ResolvedStage[Base]:
        """The target stage, or else the last. A stage that it does not need is never looked at."""
        for instruction in self.dockerfile.arguments:
            with self.locate_errors(instruction):
                scope = StageScope(arguments=self._globals)
                self._globals = dict(declare_arguments(instruction, scope, self.build_args, {}).arguments)
        names = [stage.name for stage in self.dockerfile.stages]
        if target and target.lower() not in names:
            raise BuildError(f"{self.dockerfile.path} has no stage named {target}.")
        return self._stage(names.index(target.lower()) if target else len(names) - 1)

    @property
    def needed(self) -> list[ResolvedStage[Base]]:
        """The stages that `resolve` found a need for."""
        return [self._resolved[index] for index in sorted(self._resolved)]

    def _stage(self, index: int) -> ResolvedStage[Base]:
        if index not in self._resolved:
            stage, outer = self.dockerfile.stages[index], StageScope(arguments=self._globals)
            start: ResolvedLine[Base] = ResolvedLine(stage.start, outer, outer)
            with self.locate_errors(stage.start):
                parent, scope = self._named(start.expand(stage.base), start, index)
                triggers = scope.triggers if self.inlines_triggers else ()
                instructions = [*(self._trigger(text, stage.start) for text in triggers), *stage.instructions]
            scope = replace(scope, triggers=())
            lines = []
            for instruction in instructions:
                with self.locate_errors(instruction):
                    lines.append(self._line(instruction, scope, index))
                scope = lines[-1].after
            self._resolved[index] = ResolvedStage(index, start, parent, tuple(lines), scope)
        return self._resolved[index]

    def _named(
        self, name: str, line: ResolvedLine[Base], index: int
    ) -> tuple[ResolvedStage[Base] | Base, StageScope]:
        """A stage before the one at `index`, by its name or number, or else an image."""
        for earlier, stage in enumerate(self.dockerfile.stages[:index]):
            if name.lower() == stage.name or (name.isdecimal() and int(name) == earlier):
                return self._stage(earlier), self._stage(earlier).scope
        return self.find_base(name, line)

    def _trigger(self, text: str, start: Instruction) -> Instruction:
        parsed = parse_dockerfile(f"FROM base\n{text}", self.dockerfile.path)
        return replace(parsed.stages[0].instructions[0], line=start.line)

    def _line(self, instruction: Instruction, scope: StageScope, index: int) -> ResolvedLine[Base]:
        line: ResolvedLine[Base] = ResolvedLine(instruction, scope, scope)
        match instruction.keyword:
            case "ARG":
                scope = declare_arguments(instruction, scope, self.build_args, self._globals)
            case "ENV":
                values = {line.expand(name): line.expand(value or "") for name, value in instruction.pairs}
                arguments = {name: value for name, value in scope.arguments.items() if name not in values}
                scope = replace(scope, env={**scope.env, **values}, arguments=arguments)
            case "SHELL":
                scope = replace(scope, shell=tuple(instruction.words))
            case "ONBUILD":
                scope = replace(scope, triggers=(*scope.triggers, instruction.text))
        written = [name] if (name := instruction.flag("from")) is not None else []
        if instruction.keyword == "RUN" and self.mounts_stages:
            written = [name for _, value in instruction.flags for name in MOUNT_SOURCE.findall(value)]
        visible = {**self._globals, **scope.variables}
        sources = {
            name: self._named(words.expand(name, visible, instruction.escape), line, index)[0]
            for name in filter(None, written)
        }
        return replace(line, after=scope, sources=sources)


def declare_arguments(
    instruction: Instruction, scope: StageScope, given: Mapping[str, str], outer: Mapping[str, str]
) -> StageScope:
    """The scope after an ARG. A name has its `given` value, else its default, else its `outer` value."""
    for name, default in instruction.pairs:
        if name in given:
            value = given[name]
        elif default is not None:
            value = words.expand(default, scope.variables, instruction.escape)
        elif name in outer:
            value = outer[name]
        else:
            continue
        scope = replace(scope, arguments={**scope.arguments, name: value})
    return scope
