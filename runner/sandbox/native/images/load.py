"""Taking in what `docker save` or `podman save` wrote."""

import functools
import lzma
import posixpath
import tarfile
import zlib
from pathlib import Path
from typing import IO

from pydantic import BaseModel, RootModel

from runner.common.errors import InputError
from runner.sandbox.native.images import oci
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.protocol import BuildError


class SavedImage(BaseModel):
    Config: str
    RepoTags: list[str] | None = None
    Layers: list[str] | None = None


def load_images(session: BuildSession, path: Path) -> list[str]:
    """Load the archive, and return the names of the images, or the id of one that has none."""
    fix = "Make it with `docker save -o FILE IMAGE`."
    if not path.is_file():
        raise InputError(f"{path} is not a file. {fix}")
    try:
        with tarfile.open(path) as archive:
            listing = _open(archive, "manifest.json").read(oci.DOCUMENT_BYTES)
            images = oci.parse(RootModel[list[SavedImage]], listing, "manifest.json").root
            return [name for saved in images for name in _load(session, archive, saved)]
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise InputError(f"{path} is not a whole tar file. {fix}") from None
    except BuildError as error:
        raise InputError(f"{path}: {error} {fix}") from None


def _open(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    """Open a member. A layer that two images share is a link, which is followed within the archive."""
    members = {posixpath.normpath(info.name): info for info in archive.getmembers()}
    try:
        if file := archive.extractfile(members[posixpath.normpath(name)]):
            return file
    except (KeyError, RecursionError):
        pass
    raise BuildError(f"it has no {name}.")


def _load(session: BuildSession, archive: tarfile.TarFile, saved: SavedImage) -> list[str]:
    config = oci.parse(oci.ImageConfig, _open(archive, saved.Config).read(oci.DOCUMENT_BYTES), saved.Config)
    image, layers = config.image(), saved.Layers or []
    names = saved.RepoTags or [image.id]
    for number, digest in enumerate(config.layer_digests(names[0], len(layers))):
        what = f"Layer {number + 1} of {len(layers)} of {names[0]}"
        make = functools.partial(oci.import_layer, session, _open(archive, layers[number]), digest, what)
        session.ensure_layer(oci.stored_name(digest), what, make)
    for name in names:
        session.store.tag(image, "loaded", name)
    return names
