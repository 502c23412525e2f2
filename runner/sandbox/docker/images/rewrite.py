"""The Dockerfile that the engine is given in place of the task's.

Its bases are the ones we chose, and stages that the result does not need are left out. For the classic
builder, what only BuildKit does (heredocs, --chmod, cache mounts, the newer forms of ${...}, an ARG that
outlives its stage or beats an ENV) is put in older terms.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from runner.bundle.dockerfile import Dockerfile, Instruction
from runner.sandbox.docker.images.bases import EngineImage
from runner.sandbox.docker.images.run_wrapper import RunWrapper, shell_prefix
from runner.sandbox.docker.ownership.owner import BUILT
from runner.sandbox.image.health import health_probe
from runner.sandbox.image.references import architecture_in
from runner.sandbox.image.stages import (
    DEFAULT_SHELL,
    MOUNT_SOURCE,
    ResolvedLine,
    ResolvedStage,
    StageResolver,
    StageScope,
    clean_path,
    is_glob,
)
from runner.sandbox.protocol import BuildError

# For the classic builder the task's files are in this folder of the context, so that ours can lie beside it.
TASK_FILES = "task-files"
SCRATCH = "scratch"
_NEWER_FORM = re.compile(r"\$\{\w+(?:[-+?#%/]|:\?)")
_URL = re.compile(r"https?://|git@")
# Runs a command with the folder $0 made for it. As BuildKit leaves no mount point, an empty one is removed.
_WITH_FOLDER = '[ -e "$0" ] && exec "$@"; mkdir -p -- "$0"; "$@" || exit; rmdir -- "$0" 2>/dev/null; true'

# A base of None is `scratch`.
Line = ResolvedLine[EngineImage | None]


@dataclass(frozen=True)
class EngineStep:
    """One instruction for the engine, and the task's instruction that it stands for."""

    origin: Instruction
    text: str
    # For a RUN, whose text then has only its flags.
    argv: tuple[str, ...] = ()

    def render(self, wrapper: RunWrapper) -> str:
        if not self.argv:
            return self.text
        return " ".join([self.text, *wrapper.flags, json.dumps([*wrapper.prefix, *self.argv])])


@dataclass
class RewrittenBuild:
    """The rewritten Dockerfile, and what it needs in the context."""

    steps: list[EngineStep] = field(default_factory=list)
    bases: list[EngineImage] = field(default_factory=list)
    # Every name that ENV, ARG or a base sets.
    variables: set[str] = field(default_factory=set)
    # Files to add to the context, with their modes.
    heredocs: dict[str, tuple[str, int]] = field(default_factory=dict)
    # Folders to add, each with a copy of the task's files that match the patterns, in the given mode.
    with_mode: dict[str, tuple[list[str], int]] = field(default_factory=dict)


class Rewriter:
    def __init__(
        self,
        dockerfile: Dockerfile,
        architecture: str,
        choose_base: Callable[[str, str], EngineImage],
        *,
        classic: bool,
    ) -> None:
        self._file, self._architecture, self._choose_base = dockerfile, architecture, choose_base
        self._classic = classic
        self._plan = RewrittenBuild()
        self._images: dict[tuple[str, str], EngineImage] = {}
        # For each stage that is in the plan, the image at the bottom of it, as it is written after FROM.
        self._roots: dict[int, str] = {}

    def rewrite(self, build_args: Mapping[str, str], target: str | None = None) -> RewrittenBuild:
        resolver = StageResolver(
            self._file,
            build_args,
            self._architecture,
            self._find_base,
            self._locate_errors,
            inlines_triggers=False,
            mounts_stages=not self._classic,
        )
        self._name(resolver.resolve(target))
        return self._plan

    @contextmanager
    def _locate_errors(self, instruction: Instruction) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise BuildError(f"{self._file.path}:{instruction.line}: {error}.") from None

    def _find_base(self, name: str, line: Line) -> tuple[EngineImage | None, StageScope]:
        if name == SCRATCH:
            return None, StageScope()
        wanted = name, line.platform
        if wanted not in self._images:
            self._images[wanted] = self._choose_base(*wanted)
            self._plan.bases.append(self._images[wanted])
        base = self._images[wanted]
        return base, StageScope(base.image.env, base.shell or DEFAULT_SHELL)

    def _name(self, stage: ResolvedStage[EngineImage | None] | EngineImage | None) -> str:
        """What the engine calls an image or a stage. A stage joins the plan here, after all that it needs."""
        if not isinstance(stage, ResolvedStage):
            return stage.name if stage else SCRATCH
        name, start = f"stage-{stage.index}", stage.start.instruction
        if stage.index not in self._roots:
            root = parent = self._name(stage.parent)
            if isinstance(stage.parent, ResolvedStage):
                root = self._roots[stage.parent.index]
            elif stage.parent:
                with self._locate_errors(start):
                    root = parent = self._on_platform(stage.start, stage.parent)
            steps = [EngineStep(start, f"FROM {parent} AS {name}"), EngineStep(start, f"LABEL {BUILT}=1")]
            if self._classic and isinstance(stage.parent, ResolvedStage):
                inherited = stage.parent.scope.arguments.items()
                steps += [self._argument(start, key, value) for key, value in inherited]
            for line in stage.lines:
                with self._locate_errors(line.instruction):
                    steps += self._rewrite(line, root)
            self._plan.steps += steps
            self._plan.variables.update(stage.scope.variables)
            self._roots[stage.index] = root
        return name

    def _on_platform(self, start: Line, stored: EngineImage) -> str:
        """What to write after FROM. A name holds one image in the engine, so no other is pulled over it."""
        platform, base = start.platform, start.expand(start.instruction.words[0])
        if platform and architecture_in(platform) != stored.architecture:
            raise ValueError(
                f"--platform asks for {platform}, and the engine has {base} for linux/{stored.architecture}. "
                f"Remove --platform, or run `docker pull --platform {platform} {base}` first"
            )
        is_foreign = platform and stored.architecture != self._architecture
        return f"--platform={platform} {stored.name}" if is_foreign else stored.name

    def _rewrite(self, line: Line, root: str) -> list[EngineStep]:
        instruction = line.instruction
        keyword, text = instruction.keyword, str(instruction)
        if keyword == "RUN":
            return [self._run(line, root)]
        if keyword in ("COPY", "ADD"):
            return [self._copy(line, root)]
        if keyword == "ARG":
            names, values = [name for name, _ in instruction.pairs], line.after.arguments
            self._plan.variables.update(names)
            return [self._argument(instruction, name, values.get(name)) for name in names]
        expands_here = _NEWER_FORM.search(text) or ("$" in text and self._overrides(line))
        if keyword == "ENV" and expands_here:
            values = {name: self._quote(line.expand(value or "")) for name, value in instruction.pairs}
            text = " ".join(["ENV", *(f"{name}={value}" for name, value in values.items())])
        elif keyword in ("WORKDIR", "USER") and expands_here:
            text = f"{keyword} {self._quote(line.expand(instruction.text))}"
        elif keyword == "VOLUME" and expands_here:
            return [self._copy_step(instruction, keyword, {}, list(map(line.expand, instruction.words)))]
        elif keyword == "HEALTHCHECK" and self._classic:
            text = _classic_healthcheck(instruction)
        return [EngineStep(instruction, text)]

    def _argument(self, origin: Instruction, name: str, value: str | None) -> EngineStep:
        return EngineStep(origin, f"ARG {name}" if value is None else f"ARG {name}={self._quote(value)}")

    def _overrides(self, line: Line) -> dict[str, str]:
        """The ARGs that beat an earlier ENV, where the engine would let the ENV win."""
        scope = line.before
        return {name: value for name, value in scope.arguments.items() if self._classic and name in scope.env}

    def _run(self, line: Line, root: str) -> EngineStep:
        instruction, flags = line.instruction, []
        for name, value in instruction.flags:
            if not self._classic:
                resolved = MOUNT_SOURCE.sub(lambda found: self._name(line.sources[found[0]]), value)
                flags.append(f"--{name}={resolved}")
            elif not line.is_cache(name, value) and (name, value) != ("network", "default"):
                raise _needs_buildkit(f"--{name}={value}")
        text = " ".join(["RUN", *flags])
        if instruction.json is not None and root == SCRATCH:
            # There may be no shell to apply the host's settings.
            return EngineStep(instruction, f"{text} {instruction.text}")
        argv = line.argv
        if instruction.is_program:
            save = 'printf %s "$0" >/dev/shm/heredoc && exec "$@" /dev/shm/heredoc'
            argv = ("/bin/sh", "-c", save, instruction.script, *line.interpreter)
        if overrides := self._overrides(line):
            argv = (*shell_prefix("export " + shlex.join(map("=".join, overrides.items()))), *argv)
        for cache in line.caches if self._classic else ():
            argv = ("/bin/sh", "-c", _WITH_FOLDER, cache.target, *argv)
        return EngineStep(instruction, text, argv)

    def _copy(self, line: Line, root: str) -> EngineStep:
        instruction = line.instruction
        flags = {name: value for name, value in instruction.flags if value or name != "from"}
        if "from" in flags:
            flags["from"] = self._name(line.sources[flags["from"]])
        if not self._classic:
            bodies = [heredoc.text + heredoc.name for heredoc in instruction.heredocs]
            head = str(replace(instruction, flags=tuple(flags.items())))
            return EngineStep(instruction, "\n".join([head, *bodies]))
        flags.pop("link", None)
        if "chown" in flags and self._overrides(line):
            flags["chown"] = line.expand(flags["chown"])
        if unknown := set(flags).difference(("from", "chown", "chmod")):
            raise _needs_buildkit(f"--{min(unknown)}")
        mode = _octal(line.expand(flags.pop("chmod"))) if "chmod" in flags else None
        keyword, (*sources, destination) = instruction.keyword, line.paths
        if mode is not None and ("from" in flags or any(map(_URL.match, sources))):
            flags["from"], sources = self._chmod_stage(instruction, root, flags.get("from"), sources, mode)
            keyword = "COPY"
        elif "from" not in flags:
            sources = self._in_context(sources, mode)
            for name, text in line.heredocs:
                sources.append(f"heredoc-{len(self._plan.heredocs)}/{name}")
                self._plan.heredocs[sources[-1]] = (text, 0o644 if mode is None else mode)
        return self._copy_step(instruction, keyword, flags, [*sources, destination])

    def _copy_step(
        self, origin: Instruction, keyword: str, flags: Mapping[str, str], paths: list[str]
    ) -> EngineStep:
        escaped = [re.sub(f"[$'\"{re.escape(self._file.escape)}]", self._escaped, path) for path in paths]
        options = [f"--{name}={value}" for name, value in flags.items()]
        return EngineStep(origin, " ".join([keyword, *options, json.dumps(escaped)]))

    def _in_context(self, sources: list[str], mode: int | None) -> list[str]:
        folder = TASK_FILES
        inside = {source: clean_path(source) for source in sources if not _URL.match(source)}
        if mode is not None:
            folder = f"chmod-{len(self._plan.with_mode)}"
            self._plan.with_mode[folder] = (list(inside.values()), mode)
        return [f"{folder}/{inside[source]}" if source in inside else source for source in sources]

    def _chmod_stage(
        self, instruction: Instruction, root: str, source: str | None, sources: list[str], mode: int
    ) -> tuple[str, list[str]]:
        """A stage that has the files in the new mode, and where it has them."""
        name, path = f"chmod-{len(self._plan.steps)}", "/runner-chmod/"
        if len(sources) == 1 and not is_glob(sources[0]):
            path += posixpath.basename(sources[0].rstrip("/"))
        flags, paths = ({"from": source}, sources) if source else ({}, self._in_context(sources, None))
        self._plan.steps += [
            EngineStep(instruction, f"FROM {source if source and root == SCRATCH else root} AS {name}"),
            EngineStep(instruction, f"LABEL {BUILT}=1"),
            EngineStep(instruction, "USER 0"),
            self._copy_step(instruction, instruction.keyword, flags, [*paths, path]),
            EngineStep(instruction, f'RUN ["chmod", "-R", "{mode:05o}", "/runner-chmod"]'),
        ]
        return name, [path]

    def _quote(self, value: str) -> str:
        return '"' + re.sub(f'[$"{re.escape(self._file.escape)}]', self._escaped, value) + '"'

    def _escaped(self, found: re.Match[str]) -> str:
        return self._file.escape + found[0]


def _classic_healthcheck(instruction: Instruction) -> str:
    """The line with its defaults spelt out, where the classic builder would take the parent image's."""
    if (probe := health_probe(instruction.healthcheck, ())) is None:
        return "HEALTHCHECK NONE"
    times = {"interval": probe.interval, "timeout": probe.timeout, "start-period": probe.start_period}
    flags = [f"--{name}={seconds:f}s" for name, seconds in times.items() if seconds]
    return " ".join(["HEALTHCHECK", *flags, f"--retries={probe.retries}", instruction.text])


def _octal(mode: str) -> int:
    if not re.fullmatch("0?[0-7]{1,4}", mode):
        raise _needs_buildkit(f"--chmod={mode}, which is not octal,")
    return int(mode, 8)


def _needs_buildkit(what: str) -> ValueError:
    return ValueError(f"{what} needs BuildKit. Install Docker 23 or later, with buildx")
