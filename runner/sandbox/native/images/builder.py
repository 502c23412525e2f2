"""Builds a Dockerfile. Each layer is named by all that goes into it, so a cached build only makes names."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from runner.bundle.dockerfile import Instruction, read_dockerfile
from runner.sandbox.image.references import architecture, architecture_in
from runner.sandbox.image.stages import ResolvedLine, ResolvedStage, StageResolver, StageScope, clean_path
from runner.sandbox.native.images.bases import find_base
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.store import StoredImage, layer_name
from runner.sandbox.protocol import BuildError, BuildNeedsDocker, ImageSource, SandboxWrecked

if TYPE_CHECKING:  # What makes layers is imported where it is used: most builds are cached.
    from runner.sandbox.native.images.sources import BuildContext

Line = ResolvedLine[StoredImage]
_GIT = re.compile(r"git@|git://|ssh://|https?://.*\.git(#.*)?$")


class StepFailed(BuildError):
    """A failure that already names its line."""


class NativeBuilder:
    def __init__(self, session: BuildSession, source: ImageSource, replace_images: Mapping[str, str]) -> None:
        assert source.dockerfile
        self.session, self.dockerfile, self.source = session, read_dockerfile(source.dockerfile), source
        self._base = functools.cache(lambda reference: find_base(session, reference, replace_images))
        self._built: dict[int, StoredImage] = {}

    def build(self) -> StoredImage:
        resolver = StageResolver(
            self.dockerfile,
            dict(self.source.build_args),
            architecture(),
            self._find_base,
            self._locate_errors,
        )
        target = resolver.resolve(self.source.target)
        for stage in resolver.needed:
            for line in stage.lines:
                with self._locate_errors(line.instruction):
                    _refuse_unsupported(line)
        return self._image(target)

    @functools.cached_property
    def _context(self) -> "BuildContext":
        from runner.sandbox.image.context import context_files
        from runner.sandbox.native.images.sources import BuildContext

        return BuildContext(context_files(self.source))

    @contextmanager
    def _locate_errors(self, step: Instruction) -> Iterator[None]:
        try:
            yield
        except StepFailed:
            raise
        except (BuildError, SandboxWrecked, ValueError, OSError) as error:
            raise StepFailed(f"{self.dockerfile.path}:{step.line}: {_title(step)}\nfailed: {error}") from None

    def _find_base(self, name: str, line: Line) -> tuple[StoredImage, StageScope]:
        _check_platform(line.platform)
        below = [stage.name for stage in self.dockerfile.stages if stage.start.line > line.instruction.line]
        if name.isdecimal() or name.lower() in below:
            raise BuildError(f"{name} is not a stage above this one. Move that stage up.")
        image = self._base(name)
        return image, StageScope(image.env, image.shell, image.triggers)

    def _image(self, stage: ResolvedStage[StoredImage] | StoredImage) -> StoredImage:
        """The image of a stage, which is built on first use."""
        if isinstance(stage, StoredImage):
            return stage
        if stage.index not in self._built:
            with self._locate_errors(stage.start.instruction):
                _check_platform(stage.start.platform)
            image = self._image(stage.parent)
            if any(line.instruction.keyword == "ENTRYPOINT" for line in stage.lines):
                image = replace(image, command=())  # The parent's was meant for another entrypoint.
            for line in stage.lines:
                with self._locate_errors(line.instruction):
                    image = _in_scope(self._apply(line, image), line.after)
            self._built[stage.index] = _in_scope(image, stage.scope)
        return self._built[stage.index]

    def _apply(self, line: Line, image: StoredImage) -> StoredImage:
        step = line.instruction
        match step.keyword:
            case "RUN":
                command = step.json or [*image.shell, step.script]
                inputs = [command, step.flags, line.before.variables, image.workdir, image.user]
                layer = layer_name(image.layers, "run", inputs)
                return self._add_layer(step, image, layer, lambda: self._run(line, image, layer))
            case "COPY" | "ADD":
                return self._copy(line, image)
            case "WORKDIR":
                moved = replace(image, workdir=_absolute(image, line.expand(step.text)))
                layer = layer_name(image.layers, "workdir", moved.workdir, image.user)
                return self._add_layer(step, moved, layer, lambda: self._make_workdir(moved, layer))
            case "USER":
                return replace(image, user=line.expand(step.text))
            case "ENTRYPOINT":
                return replace(image, entrypoint=line.argv if step.text else ())
            case "CMD":
                return replace(image, command=line.argv if step.text else ())
            case "HEALTHCHECK":
                return replace(image, healthcheck=step.healthcheck)
            case "VOLUME":
                return replace(image, volumes=tuple(sorted({*image.volumes, *map(line.expand, step.words)})))
        # The rest change the scope, or only describe the image.
        return image

    def _run(self, line: Line, image: StoredImage, layer: str) -> None:
        from runner.sandbox.native.images import running

        running.run(self.session, image, line, layer)

    def _make_workdir(self, image: StoredImage, layer: str) -> None:
        from runner.sandbox.native.images import copying

        copying.make_workdir(self.session, image, layer)

    def _copy(self, line: Line, image: StoredImage) -> StoredImage:
        from runner.sandbox.native.images import copying
        from runner.sandbox.native.images.sources import BuildContext

        step = line.instruction
        flags = [(name, line.expand(value)) for name, value in step.flags if name != "from"]
        *paths, destination = line.paths
        is_folder = destination.rpartition("/")[2] in ("", ".")
        request = copying.Copy(
            is_add=step.keyword == "ADD",
            paths=paths,
            texts=dict(line.heredocs),
            destination=_absolute(image, destination) + ("/" if is_folder else ""),
            flags=dict(flags),
            excludes=[value for name, value in flags if name == "exclude"],
        )
        origin: BuildContext | StoredImage
        result = image
        if name := step.flag("from"):
            origin = self._image(line.sources[name])
            result = replace(image, replaced={**origin.replaced, **image.replaced})
        else:
            origin = self._context if paths else BuildContext([])
        layer = request.layer(image, origin)
        return self._add_layer(
            step, result, layer, lambda: copying.copy(self.session, image, request, origin, layer)
        )

    def _add_layer(
        self, step: Instruction, image: StoredImage, layer: str, make: Callable[[], object]
    ) -> StoredImage:
        self.session.ensure_layer(layer, f"{self.dockerfile.path.name}:{step.line}: {_title(step)}", make)
        return replace(image, layers=(*image.layers, layer))


def _absolute(image: StoredImage, path: str) -> str:
    return "/" + clean_path(posixpath.join(image.workdir, path))


def _in_scope(image: StoredImage, scope: StageScope) -> StoredImage:
    return replace(image, env=scope.env, shell=scope.shell, triggers=scope.triggers)


def _check_platform(platform: str) -> None:
    if platform and architecture_in(platform) != architecture():
        raise BuildNeedsDocker(
            f"this machine is linux/{architecture()}, and the native back end cannot emulate {platform}. "
            "Remove --platform."
        )


def _refuse_unsupported(line: Line) -> None:
    step = line.instruction
    for name, value in step.flags:
        mounts = name == "mount" and not line.is_cache(name, value)
        if mounts or (name, value) == ("security", "insecure"):
            raise BuildNeedsDocker(f"the native back end does not support --{name}={value}. Remove it.")
        if name == "network" and value not in ("default", "host", "none"):
            raise BuildError(f"--network is default, host or none, not {value}.")
    if step.keyword == "ADD" and any(map(_GIT.match, step.words[:-1])):
        raise BuildError("the native back end cannot ADD a git repository. Clone it in a RUN.")


def _title(step: Instruction) -> str:
    text = " ".join(re.sub(r"://[^/@\s]+@", "://", str(step)).split())
    return text if len(text) <= 100 else text[:97] + "..."
