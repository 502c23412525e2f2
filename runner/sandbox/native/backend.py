"""The native back end: the runtime's sandboxes, on images from our own builder and store."""

import math
from collections.abc import Sequence
from pathlib import Path

from runner.common.cancel import Cancel
from runner.common.errors import RunnerError
from runner.sandbox.archive import Member
from runner.sandbox.image.references import IMAGE_ID
from runner.sandbox.native.images.bases import find_base
from runner.sandbox.native.images.builder import NativeBuilder
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.store import ImageStore
from runner.sandbox.native.runtime import Runtime
from runner.sandbox.protocol import (
    Abilities,
    BackendOptions,
    Compose,
    Image,
    ImageSource,
    Progress,
    Resources,
    Sandbox,
    SandboxError,
    SandboxSpec,
)


class NativeBackend:
    name = "native"

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self.runtime = Runtime()
        try:
            self.store = ImageStore(self.runtime)
        except BaseException:
            self.runtime.close()
            raise
        self._closing = Cancel()
        self._layers: dict[str, tuple[str, ...]] = {}

    @property
    def abilities(self) -> Abilities:
        return self.runtime.abilities

    def build(self, source: ImageSource, progress: Progress) -> Image:
        self._closing.check()
        session = BuildSession(self.store, progress, self._closing, source.timeout)
        try:
            if source.dockerfile:
                image = NativeBuilder(session, source, self.options.replace_images).build()
            else:
                image = find_base(session, source.reference or "", self.options.replace_images)
        except RunnerError:
            self._closing.check()  # Whatever broke, closing is why.
            raise
        self.store.keep(image, "built", str(source.dockerfile or source.reference))
        return image.public

    def load(self, path: Path, progress: Progress) -> list[str]:
        """Take in what `docker save` wrote, and return the names in it."""
        from runner.sandbox.native.images.load import load_images

        return load_images(BuildSession(self.store, progress, self._closing, math.inf), path)

    def has_image(self, reference: str) -> bool:
        return self.store.find(reference) is not None

    def check_compose(self, compose: Compose) -> None:
        from runner.sandbox.native.compose.support import supported_model

        supported_model(compose, self.options, Resources())

    def start(self, spec: SandboxSpec, files: Sequence[Member] = ()) -> Sandbox:
        if not spec.compose:
            return self.runtime.start(self._layers_of(spec.image), spec, files)
        from runner.sandbox.native.compose.project import NativeProject
        from runner.sandbox.native.compose.support import supported_model

        model = supported_model(spec.compose, self.options, spec.resources)
        project = NativeProject(spec.compose, model, self.runtime, self._closing)
        return project.up(spec, files, lambda source: self.build(source, lambda _: None), self._layers_of)

    def _layers_of(self, image: Image) -> Sequence[str]:
        if (layers := self.runtime.snapshot_layers(image)) is not None:
            return layers
        if image.id not in self._layers:
            stored = self.store.find(image.id) if IMAGE_ID.fullmatch(image.id) else None
            if stored is None:
                raise SandboxError(f"The image {image.id} is not in {self.store.folder}. Build it again.")
            self._layers[image.id] = stored.layers
        return self._layers[image.id]

    def discard(self, snapshot: Image) -> None:
        self.runtime.discard(snapshot)

    def close(self) -> None:
        self._closing.request("The build was stopped.")
        self.runtime.close()
        self.store.close()
