"""Bringing an image from its registry into the store."""

import functools
import io
import time
from concurrent.futures import ThreadPoolExecutor

from runner.common.cancel import Cancel
from runner.common.locks import exclusive
from runner.sandbox.image.bases import CorruptImage
from runner.sandbox.image.downloads import DownloadError, new_client
from runner.sandbox.image.references import Reference, parse_reference
from runner.sandbox.native.images import oci
from runner.sandbox.native.images.registry import Registry
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.store import StoredImage, layer_name
from runner.sandbox.protocol import BuildError, RegistryBusy

_AT_ONCE = 3
_SECONDS_BETWEEN_REPORTS = 3


def pull_image(session: BuildSession, name: str) -> StoredImage:
    reference = parse_reference(name)
    with exclusive(layer_name("pull", str(reference)), session.check):
        if image := session.store.find(name):
            return image
        session.progress(f"Pulling {reference}")
        try:
            image = _pull(session, reference)
        except DownloadError as error:
            if error.transient:
                raise RegistryBusy.of(name, str(error)) from None
            login = f"Check its name; if it is private, run `docker login {reference.registry}`."
            advice = {401: login, 403: login, 404: "Check its name and its tag."}
            raise BuildError(f"{error} {advice.get(error.status or 0, '')}".strip()) from None
        session.store.tag(image, "pulled", name)
        return image


def _pull(session: BuildSession, reference: Reference) -> StoredImage:
    failed = Cancel()

    def check() -> None:
        session.check()
        failed.check()

    with new_client() as client, ThreadPoolExecutor(_AT_ONCE) as pool:
        registry = Registry(client, reference, check)
        manifest = registry.manifest()
        if manifest.config is None:
            raise BuildError(
                "its manifest is not of a kind in use today. Push it again with a recent Docker."
            )
        if manifest.config.size > oci.DOCUMENT_BYTES:
            raise CorruptImage(
                f"{reference} is damaged: its configuration is over {oci.DOCUMENT_BYTES:,} bytes."
            )
        file = io.BytesIO()
        registry.blob(manifest.config, file)
        config = oci.parse(oci.ImageConfig, file.read(), f"The configuration of {reference}")
        blobs = manifest.layers or []
        digests = config.layer_digests(str(reference), len(blobs))

        def fetch(number: int, blob: oci.Descriptor, digest: str) -> None:
            what = f"Layer {number} of {len(blobs)} of {reference}"
            make = functools.partial(_fetch_layer, session, registry, blob, digest, what)
            session.ensure_layer(oci.stored_name(digest), f"{what}: {blob.size / 1e6:,.1f} MB", make)

        try:
            list(pool.map(fetch, range(1, len(blobs) + 1), blobs, digests))
        finally:
            failed.request("Another layer failed.")
    return config.image()


def _fetch_layer(
    session: BuildSession, registry: Registry, blob: oci.Descriptor, digest: str, what: str
) -> None:
    reported = time.monotonic()

    def report(size: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            session.progress(f"{what}: {size / max(blob.size, 1):.0%}")

    with session.temporary_file() as file:
        registry.blob(blob, file, report)
        oci.import_layer(session, file, digest, what)
