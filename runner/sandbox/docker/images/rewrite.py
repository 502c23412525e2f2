"""The Dockerfile that the engine is given in place of the task's.

Its bases are the ones we chose, and stages that the result does not need are left out. For the classic
builder, what only BuildKit knows (heredocs, --chmod, the newer forms of ${...}) is spelt in the old language.
"""

import functools
import json
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from runner.bundle import dockerfile_words as words
from runner.bundle.dockerfile import Dockerfile, Instruction, Stage
from runner.sandbox.docker.images.bases import Stored
from runner.sandbox.docker.images.borrowed import Loan
from runner.sandbox.docker.ownership.owner import BUILT
from runner.sandbox.image.build_arguments import Arguments
from runner.sandbox.image.references import architecture_in
from runner.sandbox.protocol import BuildError

# For the classic builder the task's files are in this folder of the context, so that ours can lie beside it.
TASK_FILES = "task-files"
_NEWER_FORM = re.compile(r"\$\{\w+(?:[-+?#%/]|:\?)")
_URL = re.compile(r"https?://|git@")


@dataclass(frozen=True)
class Step:
    """One instruction for the engine, and the task's instruction that it stands for."""

    origin: Instruction
    text: str
    # For a RUN, whose text then has only its flags.
    argv: tuple[str, ...] = ()

    def spelt(self, loan: Loan) -> str:
        if not self.argv:
            return self.text
        return " ".join([self.text, *loan.flags, json.dumps([*loan.prefix, *self.argv])])


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    bases: list[Stored] = field(default_factory=list)
    # Every name that ENV, ARG or a base sets.
    variables: set[str] = field(default_factory=set)
    # Files to add to the context, with their modes.
    heredocs: dict[str, tuple[str, int]] = field(default_factory=dict)
    # Folders to add, each with a copy of the task's files that match the patterns, in the given mode.
    remoded: dict[str, tuple[list[str], int]] = field(default_factory=dict)


@dataclass
class _Scope:
    """A stage, as far as it has been read."""

    name: str
    # The image at the bottom of it, as it is written after FROM.
    root: str
    env: dict[str, str]
    shell: tuple[str, ...]
    arguments: dict[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        return {**self.arguments, **self.env}


class Rewriter:
    def __init__(
        self,
        dockerfile: Dockerfile,
        arguments: Arguments,
        base: Callable[[str], Stored],
        *,
        classic: bool,
    ) -> None:
        self._file, self._arguments, self._choose_base, self._classic = dockerfile, arguments, base, classic
        self._plan = Plan()
        self._globals = arguments.globals
        self._done: dict[int, _Scope] = {}
        self._images: dict[str, Stored] = {}

    def plan(self, target: str | None = None) -> Plan:
        for instruction in self._file.arguments:
            self._declare(instruction, self._globals, {})
        last = self._index(target, len(self._file.stages)) if target else len(self._file.stages) - 1
        if last is None:
            raise BuildError(f"{self._file.path} has no stage named {target}.")
        self._stage(last)
        return self._plan

    def _stage(self, index: int) -> _Scope:
        """Add a stage to the plan, after all that it needs."""
        if index not in self._done:
            stage = self._file.stages[index]
            start, scope = self._start(stage, index)
            steps = [
                Step(stage.start, f"FROM {start} AS {scope.name}"),
                Step(stage.start, f"LABEL {BUILT}=1"),
            ]
            for instruction in stage.instructions:
                steps += self._rewrite(instruction, scope, index)
            self._plan.steps += steps
            self._plan.variables.update(scope.variables)
            self._done[index] = scope
        return self._done[index]

    def _start(self, stage: Stage, index: int) -> tuple[str, _Scope]:
        base, name = self._expand(stage.start, stage.base, self._globals), f"stage-{index}"
        if (earlier := self._index(base, index)) is not None:
            parent = self._stage(earlier)
            inherited = {} if self._classic else dict(parent.arguments)
            return parent.name, replace(parent, name=name, env=dict(parent.env), arguments=inherited)
        if base == "scratch":
            return base, _Scope(name, base, {}, ())
        stored = self._image(base)
        root = self._on_platform(stage.start, base, stored)
        return root, _Scope(name, root, dict(stored.image.env), stored.shell)

    def _on_platform(self, start: Instruction, base: str, stored: Stored) -> str:
        """What to write after FROM. A name holds one image in the engine, so no other is pulled over it."""
        platform = self._expand(start, start.flag("platform") or "", self._globals)
        if not platform:
            return stored.name
        if architecture_in(platform) != stored.architecture:
            raise self._error(
                start,
                f"--platform asks for {platform}, and the engine has {base} for linux/{stored.architecture}. "
                f"Remove --platform, or run `docker pull --platform {platform} {base}` first",
            )
        is_foreign = stored.architecture != self._arguments.architecture
        return f"--platform={platform} {stored.name}" if is_foreign else stored.name

    def _index(self, name: str, before: int) -> int | None:
        names = [stage.name for stage in self._file.stages[:before]]
        return names.index(name.lower()) if name.lower() in names else None

    def _image(self, reference: str) -> Stored:
        if reference not in self._images:
            self._images[reference] = self._choose_base(reference)
            self._plan.bases.append(self._images[reference])
        return self._images[reference]

    def _source(self, instruction: Instruction, written: str, scope: _Scope, index: int) -> str:
        """What to write for the stage or image that a `from` names."""
        name = self._expand(instruction, written, {**self._globals, **scope.variables})
        earlier = int(name) if name.isdecimal() and int(name) < index else self._index(name, index)
        return self._image(name).name if earlier is None else self._stage(earlier).name

    def _rewrite(self, instruction: Instruction, scope: _Scope, index: int) -> list[Step]:
        keyword, variables = instruction.keyword, scope.variables
        if keyword == "RUN":
            return [self._run(instruction, scope, index)]
        if keyword in ("COPY", "ADD"):
            return self._copy(instruction, scope, index)
        if keyword == "ARG":
            self._declare(instruction, scope.arguments, scope.env)
            names = [name for name, _ in instruction.pairs]
            self._plan.variables.update(names)
            values = [
                f"{name}={self._quote(scope.arguments[name])}" if name in scope.arguments else name
                for name in names
            ]
            return [Step(instruction, f"ARG {value}") for value in values]
        text = str(instruction)
        if keyword == "ENV":
            values_of = {
                name: self._expand(instruction, value or "", variables) for name, value in instruction.pairs
            }
            scope.env.update(values_of)
            if _NEWER_FORM.search(text):
                text = " ".join(
                    ["ENV", *(f"{name}={self._quote(value)}" for name, value in values_of.items())]
                )
        elif keyword == "SHELL":
            scope.shell = instruction.json or ()
        elif keyword in ("WORKDIR", "USER") and _NEWER_FORM.search(text):
            text = f"{keyword} {self._quote(self._expand(instruction, instruction.text, variables))}"
        elif keyword == "HEALTHCHECK" and self._classic:
            text = re.sub(r" --start-interval=\S+", "", text, count=1)
        return [Step(instruction, text)]

    def _declare(self, instruction: Instruction, declared: dict[str, str], env: Mapping[str, str]) -> None:
        self._arguments.declare(instruction, declared, env, functools.partial(self._expand, instruction))

    def _run(self, instruction: Instruction, scope: _Scope, index: int) -> Step:
        flags = []
        for name, value in instruction.flags:
            if not self._classic:
                resolved = re.sub(
                    r"(?<=\bfrom=)[^,]+",
                    lambda found: self._source(instruction, found[0], scope, index),
                    value,
                )
                flags.append(f"--{name}={resolved}")
            # A cache only saves time.
            elif "type=cache" not in value.split(",") and (name, value) != ("network", "default"):
                raise self._needs_buildkit(instruction, f"--{name}={value}")
        text = " ".join(["RUN", *flags])
        if instruction.json is not None:
            if scope.root == "scratch":
                # There may be no shell to apply the host's settings.
                return Step(instruction, f"{text} {instruction.text}")
            return Step(instruction, text, instruction.json)
        if instruction.is_program:
            interpreter = instruction.script[2:].partition("\n")[0].strip().split(None, 1)
            save = 'printf %s "$0" >/dev/shm/heredoc && exec "$@" /dev/shm/heredoc'
            return Step(instruction, text, ("/bin/sh", "-c", save, instruction.script, *interpreter))
        return Step(instruction, text, (*(scope.shell or ("/bin/sh", "-c")), instruction.script))

    def _copy(self, instruction: Instruction, scope: _Scope, index: int) -> list[Step]:
        flags = dict(instruction.flags)
        if "from" in flags:
            flags["from"] = self._source(instruction, flags["from"], scope, index)
        if not self._classic:
            bodies = [heredoc.text + heredoc.name for heredoc in instruction.heredocs]
            return [
                Step(instruction, "\n".join([str(replace(instruction, flags=tuple(flags.items()))), *bodies]))
            ]
        flags.pop("link", None)
        if unknown := set(flags).difference(("from", "chown", "chmod")):
            raise self._needs_buildkit(instruction, f"--{min(unknown)}")
        mode = self._mode(instruction, flags.pop("chmod", None), scope)
        *written, destination = instruction.words
        markers = {heredoc.marker for heredoc in instruction.heredocs}
        sources = [
            self._expand(instruction, word, scope.variables) for word in written if word not in markers
        ]
        keyword, destination = instruction.keyword, self._expand(instruction, destination, scope.variables)
        if mode is not None and ("from" in flags or any(map(_URL.match, sources))):
            flags["from"], sources = self._chmod_stage(instruction, scope, flags.get("from"), sources, mode)
            keyword = "COPY"
        elif "from" not in flags:
            sources = self._in_context(sources, mode) + self._heredoc_files(instruction, scope, mode)
        return [self._copy_step(instruction, keyword, flags, [*sources, destination])]

    def _copy_step(
        self, origin: Instruction, keyword: str, flags: Mapping[str, str], paths: list[str]
    ) -> Step:
        escaped = [re.sub(f"[$'\"{re.escape(self._file.escape)}]", self._escaped, path) for path in paths]
        return Step(
            origin,
            " ".join([keyword, *(f"--{name}={value}" for name, value in flags.items()), json.dumps(escaped)]),
        )

    def _in_context(self, sources: list[str], mode: int | None) -> list[str]:
        folder = TASK_FILES
        inside = {
            source: posixpath.normpath(f"/{source}").lstrip("/")
            for source in sources
            if not _URL.match(source)
        }
        if mode is not None:
            folder = f"chmod-{len(self._plan.remoded)}"
            self._plan.remoded[folder] = (list(inside.values()), mode)
        return [f"{folder}/{inside[source]}" if source in inside else source for source in sources]

    def _heredoc_files(self, instruction: Instruction, scope: _Scope, mode: int | None) -> list[str]:
        paths = []
        for heredoc in instruction.heredocs:
            try:
                text = (
                    words.expand_heredoc(heredoc.text, scope.variables) if heredoc.expands else heredoc.text
                )
            except ValueError as error:
                raise self._error(instruction, str(error)) from None
            paths.append(f"heredoc-{len(self._plan.heredocs)}/{heredoc.name}")
            self._plan.heredocs[paths[-1]] = (text, 0o644 if mode is None else mode)
        return paths

    def _chmod_stage(
        self, instruction: Instruction, scope: _Scope, source: str | None, sources: list[str], mode: int
    ) -> tuple[str, list[str]]:
        """A stage that has the files in the new mode, and where it has them."""
        name, path = f"chmod-{len(self._plan.steps)}", "/runner-chmod/"
        if len(sources) == 1 and not re.search(r"[*?\[]", sources[0]):
            path += posixpath.basename(sources[0].rstrip("/"))
        flags, paths = ({"from": source}, sources) if source else ({}, self._in_context(sources, None))
        self._plan.steps += [
            Step(
                instruction, f"FROM {source if source and scope.root == 'scratch' else scope.root} AS {name}"
            ),
            Step(instruction, f"LABEL {BUILT}=1"),
            Step(instruction, "USER 0"),
            self._copy_step(instruction, instruction.keyword, flags, [*paths, path]),
            Step(instruction, f'RUN ["chmod", "-R", "{mode:05o}", "/runner-chmod"]'),
        ]
        return name, [path]

    def _mode(self, instruction: Instruction, written: str | None, scope: _Scope) -> int | None:
        if written is None:
            return None
        mode = self._expand(instruction, written, scope.variables)
        if not re.fullmatch("0?[0-7]{1,4}", mode):
            raise self._needs_buildkit(instruction, f"--chmod={mode}, which is not octal,")
        return int(mode, 8)

    def _expand(self, instruction: Instruction, word: str, variables: Mapping[str, str]) -> str:
        try:
            return words.expand(word, variables, self._file.escape)
        except ValueError as error:
            raise self._error(instruction, str(error)) from None

    def _quote(self, value: str) -> str:
        return '"' + re.sub(f'[$"{re.escape(self._file.escape)}]', self._escaped, value) + '"'

    def _escaped(self, found: re.Match[str]) -> str:
        return self._file.escape + found[0]

    def _needs_buildkit(self, instruction: Instruction, what: str) -> BuildError:
        return self._error(instruction, f"{what} needs BuildKit. Install Docker 23 or later, with buildx")

    def _error(self, instruction: Instruction, message: str) -> BuildError:
        return BuildError(f"{self._file.path}:{instruction.line}: {message}.")
