"""The image that a FROM line names."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runner.common.locks import exclusive
from runner.sandbox.image import stand_in
from runner.sandbox.native.images.store import IMAGE_ID, StoredImage, layer_name, stand_in_image
from runner.sandbox.native.images.work import Work
from runner.sandbox.protocol import BuildError, Sandbox


def find_base(work: Work, reference: str, replace_images: Mapping[str, str]) -> StoredImage:
    if reference == "scratch":
        return StoredImage()
    if IMAGE_ID.fullmatch(reference):
        if image := work.store.find(reference):
            return image
        raise BuildError(f"The image {reference} is not in the local store. Build or load it first.")

    def pull(wanted: str) -> StoredImage:
        from runner.sandbox.native.images.pull import pull_image

        return pull_image(work, wanted)

    image, replaced = stand_in.choose_base(
        reference,
        replace_images,
        work.progress,
        local=work.store.find,
        pull=pull,
        stand_in=lambda: _stand_in(work),
    )
    return replace(image, replaced={**image.replaced, **replaced})


def _stand_in(work: Work) -> StoredImage:
    image = stand_in_image()
    if work.store.find(image.id):
        return image

    @contextmanager
    def boot(archive: Path) -> Iterator[Sandbox]:
        name = layer_name(uuid.uuid4().hex)
        with archive.open("rb") as file:
            work.runtime.import_layer(name, file)
        try:
            with work.sandbox(StoredImage((name,))) as sandbox:
                yield sandbox
        finally:
            work.runtime.remove_layer(name)

    # It is made once for all tasks, so no one task's timeout pays for it.
    with work.off_the_clock():
        path = stand_in.rootfs(work.progress, boot, work.cancel.check)
        with exclusive(image.layers[0], work.cancel.check):
            if not work.runtime.has_layer(image.layers[0]):
                work.progress("Unpacking the stand-in base")
                with path.open("rb") as file:
                    work.runtime.import_layer(image.layers[0], file)
    work.store.keep(image, "stand-in", stand_in.NAME)
    return image
