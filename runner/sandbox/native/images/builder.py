"""Follows a Dockerfile. Each layer is named by all that goes into it, so a cached build only makes names."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from runner.bundle import dockerfile_words as words
from runner.bundle.dockerfile import Dockerfile, Instruction, parse_dockerfile
from runner.sandbox.image.build_arguments import Arguments
from runner.sandbox.image.context import context_files
from runner.sandbox.image.references import architecture, architecture_in
from runner.sandbox.native.images import copying, running
from runner.sandbox.native.images.bases import find_base
from runner.sandbox.native.images.sources import Context, clean
from runner.sandbox.native.images.store import StoredImage, layer_name
from runner.sandbox.native.images.work import Work
from runner.sandbox.protocol import BuildError, ImageSource, SandboxWrecked

_GIT = re.compile(r"git@|git://|ssh://|https?://.*\.git(#.*)?$")


class StepFailed(BuildError):
    """A failure that already names its line."""


@dataclass
class _State:
    """A stage, as far as it has been built."""

    index: int
    image: StoredImage
    arguments: dict[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        return {**self.arguments, **self.image.env}


class Builder:
    def __init__(
        self, work: Work, dockerfile: Dockerfile, source: ImageSource, replace_images: Mapping[str, str]
    ) -> None:
        self.work, self.dockerfile, self.source = work, dockerfile, source
        self._base = functools.cache(lambda reference: find_base(work, reference, replace_images))
        self._arguments = Arguments(dict(source.build_args), architecture())
        self._globals = self._arguments.globals
        self._stages: dict[int, _State] = {}

    def build(self) -> StoredImage:
        for step in self.dockerfile.instructions:
            with self._blaming(step):
                _refuse_unsupported(step)
        for step in self.dockerfile.arguments:
            with self._blaming(step):
                self._arguments.declare(step, self._globals, {}, self._expand)
        return self._stage(len(self.dockerfile.stages) - 1).image

    @functools.cached_property
    def _context(self) -> Context:
        return Context(context_files(self.source))

    @contextmanager
    def _blaming(self, step: Instruction) -> Iterator[None]:
        try:
            yield
        except StepFailed:
            raise
        except (BuildError, SandboxWrecked, ValueError, OSError) as error:
            raise StepFailed(f"{self.dockerfile.path}:{step.line}: {_title(step)}\nfailed: {error}") from None

    def _expand(self, word: str, variables: Mapping[str, str]) -> str:
        return words.expand(word, variables, self.dockerfile.escape)

    def _stage(self, index: int) -> _State:
        """Stages are built when they are needed, so one that nothing uses is skipped."""
        if index not in self._stages:
            stage = self.dockerfile.stages[index]
            with self._blaming(stage.start):
                self._check_platform(stage.start)
                parent = self._named(self._expand(stage.base, self._globals), index)
                state = _State(index, replace(parent.image, triggers=()), dict(parent.arguments))
                for trigger in parent.image.triggers:
                    step = (
                        parse_dockerfile(f"FROM base\n{trigger}", self.dockerfile.path)
                        .stages[0]
                        .instructions[0]
                    )
                    _refuse_unsupported(step)
                    self._apply(replace(step, line=stage.start.line), state)
            for step in stage.instructions:
                with self._blaming(step):
                    self._apply(step, state)
            self._stages[index] = state
        return self._stages[index]

    def _named(self, name: str, before: int) -> _State:
        """An earlier stage, or else an image."""
        for index, stage in enumerate(self.dockerfile.stages[:before]):
            if name.lower() in (stage.name, str(index)):
                return self._stage(index)
        if name.isdecimal() or name.lower() in [stage.name for stage in self.dockerfile.stages[before + 1 :]]:
            raise BuildError(f"{name} is not a stage above this one. Move that stage up.")
        return _State(-1, self._base(name))

    def _check_platform(self, step: Instruction) -> None:
        platform = self._expand(step.flag("platform") or "", self._globals)
        if platform and architecture_in(platform) != architecture():
            raise BuildError(
                f"this machine is linux/{architecture()}, and the native back end cannot emulate {platform}. "
                "Remove --platform, or use -e docker."
            )

    def _apply(self, step: Instruction, state: _State) -> None:
        image, variables = state.image, state.variables
        if step.keyword == "ARG":
            self._arguments.declare(step, state.arguments, image.env, self._expand)
        elif step.keyword == "RUN":
            inputs = [
                step.json or [*image.shell, step.script],
                step.flags,
                variables,
                image.workdir,
                image.user,
            ]
            layer = layer_name(image.layers, "run", inputs)
            self._add_layer(step, state, layer, lambda: running.run(self.work, image, step, variables, layer))
        elif step.keyword in ("COPY", "ADD"):
            self._copy(step, state)
        elif step.keyword == "WORKDIR":
            workdir = "/" + clean(posixpath.join(image.workdir, self._expand(step.text, variables)))
            image = state.image = replace(image, workdir=workdir)
            layer = layer_name(image.layers, "workdir", workdir, image.user)
            self._add_layer(step, state, layer, lambda: copying.make_workdir(self.work, image, layer))
        else:
            state.image = _configured(image, step, lambda word: self._expand(word, variables))

    def _copy(self, step: Instruction, state: _State) -> None:
        image, variables = state.image, state.variables
        flags = [(name, self._expand(value, variables)) for name, value in step.flags if name != "from"]
        markers = [heredoc.marker for heredoc in step.heredocs]
        *paths, destination = (self._expand(word, variables) for word in step.words if word not in markers)
        is_folder = destination.rpartition("/")[2] in ("", ".")
        order = copying.Copy(
            is_add=step.keyword == "ADD",
            paths=paths,
            texts={
                each.name: words.expand_heredoc(each.text, variables) if each.expands else each.text
                for each in step.heredocs
            },
            destination="/" + clean(posixpath.join(image.workdir, destination)) + ("/" if is_folder else ""),
            flags=dict(flags),
            excludes=[value for name, value in flags if name == "exclude"],
        )
        origin: Context | StoredImage
        if name := step.flag("from"):
            origin = self._named(self._expand(name, {**self._globals, **variables}), state.index).image
            state.image = replace(image, replaced={**origin.replaced, **image.replaced})
        else:
            origin = self._context if paths else Context([])
        layer = order.layer(image, origin)
        self._add_layer(step, state, layer, lambda: copying.copy(self.work, image, order, origin, layer))

    def _add_layer(self, step: Instruction, state: _State, layer: str, make: Callable[[], object]) -> None:
        self.work.ensure_layer(layer, f"{self.dockerfile.path.name}:{step.line}: {_title(step)}", make)
        state.image = replace(state.image, layers=(*state.image.layers, layer))


def _configured(image: StoredImage, step: Instruction, expand: Callable[[str], str]) -> StoredImage:
    match step.keyword:
        case "ENV":
            return replace(image, env={**image.env, **{expand(k): expand(v or "") for k, v in step.pairs}})
        case "USER":
            return replace(image, user=expand(step.text))
        case "SHELL":
            return replace(image, shell=tuple(step.words))
        case "ENTRYPOINT":
            in_shell = step.json is None and step.text
            return replace(image, entrypoint=(*image.shell, step.text) if in_shell else tuple(step.words))
        case "VOLUME":
            return replace(image, volumes=tuple(sorted({*image.volumes, *map(expand, step.words)})))
        case "ONBUILD":
            return replace(image, triggers=(*image.triggers, step.text))
    # CMD is never run, since a sandbox has a command of its own. The rest only describe the image.
    return image


def _refuse_unsupported(step: Instruction) -> None:
    fix = "Remove it, or use -e docker with BuildKit."
    for name, value in step.flags:
        # A cache mount only saves time, so the command does the same without it.
        mounts = name == "mount" and "type=cache" not in value.split(",")
        if mounts or (name, value) == ("security", "insecure"):
            raise BuildError(f"the native back end does not support --{name}={value}. {fix}")
        if name == "network" and value not in ("default", "host", "none"):
            raise BuildError(f"--network is default, host or none, not {value}.")
    if step.keyword == "ADD" and any(map(_GIT.match, step.words[:-1])):
        raise BuildError("the native back end cannot ADD a git repository. Clone it in a RUN.")


def _title(step: Instruction) -> str:
    text = " ".join(re.sub(r"://[^/@\s]+@", "://", str(step)).split())
    return text if len(text) <= 100 else text[:97] + "..."
