"""The image that a FROM line names."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runner.sandbox.image import stand_in
from runner.sandbox.image.bases import choose_base
from runner.sandbox.image.references import IMAGE_ID
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.store import StoredImage, layer_name, stand_in_image
from runner.sandbox.protocol import BuildError, Sandbox


def find_base(session: BuildSession, reference: str, replace_images: Mapping[str, str]) -> StoredImage:
    if reference == "scratch":
        return StoredImage()
    if IMAGE_ID.fullmatch(reference):
        if image := session.store.find(reference):
            return image
        raise BuildError(f"The image {reference} is not in the local store. Build or load it first.")

    def pull(wanted: str) -> StoredImage:
        from runner.sandbox.native.images.pull import pull_image

        return pull_image(session, wanted)

    image, replaced = choose_base(
        reference,
        replace_images,
        session.progress,
        local=session.store.find,
        pull=pull,
        stand_in=lambda: _stand_in(session),
    )
    return replace(image, replaced={**image.replaced, **replaced})


def _stand_in(session: BuildSession) -> StoredImage:
    image = stand_in_image()
    if session.store.find(image.id):
        return image

    def import_layer(name: str, archive: Path) -> None:
        with archive.open("rb") as file:
            session.runtime.import_layer(name, file)

    @contextmanager
    def boot(archive: Path) -> Iterator[Sandbox]:
        name = layer_name(uuid.uuid4().hex)
        import_layer(name, archive)
        try:
            with session.sandbox(StoredImage((name,))) as sandbox:
                yield sandbox
        finally:
            session.runtime.remove_layer(name)

    # It is made once for all tasks, so no one task's timeout pays for it.
    with session.deadline_paused():
        path, layer = stand_in.rootfs(session.progress, boot, session.check), image.layers[0]
        session.ensure_layer(layer, "Unpacking the stand-in base", lambda: import_layer(layer, path))
    session.store.keep(image, "stand-in", stand_in.NAME)
    return image
