"""An image's configuration and layers as registries and `docker save` have them."""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections.abc import Callable
from typing import IO, Annotated, TypeVar

import zstandard
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from runner.common.errors import RunnerError
from runner.sandbox.image.bases import CorruptImage
from runner.sandbox.image.references import architecture
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.store import DEFAULT_PATH, StoredImage, layer_name
from runner.sandbox.protocol import BuildError, SandboxError

# The most that a manifest or a configuration may weigh.
DOCUMENT_BYTES = 8 << 20

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Document = TypeVar("Document", bound=BaseModel)


class ImagePlatform(BaseModel):
    os: str = ""
    architecture: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"

    @property
    def is_ours(self) -> bool:
        return self.os in ("", "linux") and self.architecture in ("", architecture())


class Descriptor(BaseModel):
    digest: Digest
    size: int
    platform: ImagePlatform = ImagePlatform()


class Manifest(BaseModel):
    """One image's, or a list of those for each platform."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class HealthConfig(BaseModel):
    Test: list[str] | None = None
    Interval: NonNegativeInt | None = None
    Timeout: NonNegativeInt | None = None
    StartPeriod: NonNegativeInt | None = None
    Retries: NonNegativeInt | None = None


class RunConfig(BaseModel):
    Env: list[str] | None = None
    WorkingDir: str | None = None
    User: str | None = None
    Shell: list[str] | None = None
    Entrypoint: list[str] | None = None
    Volumes: dict[str, object] | None = None
    OnBuild: list[str] | None = None
    Cmd: list[str] | None = None
    Healthcheck: HealthConfig | None = None


class RootFs(BaseModel):
    diff_ids: list[Digest] | None = None


class ImageConfig(ImagePlatform):
    config: RunConfig | None = None
    rootfs: RootFs

    def layer_digests(self, name: str, expected: int) -> list[str]:
        """The digests of the uncompressed layers, if this machine can run them."""
        if not self.is_ours:
            raise BuildError(f"{name} is for {self}, and this machine is linux/{architecture()}.")
        if len(digests := self.rootfs.diff_ids or []) != expected:
            raise CorruptImage(
                f"{name} is damaged: its manifest and its configuration list different layers."
            )
        return digests

    def image(self) -> StoredImage:
        settings = self.config or RunConfig()
        return StoredImage(
            layers=tuple(map(stored_name, self.rootfs.diff_ids or [])),
            env={"PATH": DEFAULT_PATH, **dict(pair.partition("=")[::2] for pair in settings.Env or [])},
            workdir=settings.WorkingDir or "/",
            user=settings.User or "",
            shell=tuple(settings.Shell or StoredImage.shell),
            entrypoint=tuple(settings.Entrypoint or ()),
            volumes=tuple(sorted(settings.Volumes or ())),
            triggers=tuple(settings.OnBuild or ()),
            command=tuple(settings.Cmd or ()),
            healthcheck=(settings.Healthcheck or HealthConfig()).model_dump(exclude_none=True),
        )


def parse(model: type[Document], data: bytes, what: str) -> Document:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise CorruptImage(f"{what} is damaged: {where}{': ' if where else ''}{first['msg']}.") from None


def stored_name(digest: str) -> str:
    return layer_name("imported", digest)


def import_layer(session: BuildSession, file: IO[bytes], digest: str, what: str) -> None:
    """Keep a plain, gzip or zstd layer, if its uncompressed content has this digest."""
    mark = file.read(4)
    file.seek(0)
    read: Callable[[int], bytes] = file.read
    if mark.startswith(b"\x1f\x8b"):
        read = gzip.GzipFile(fileobj=file, mode="rb").read
    elif mark == b"\x28\xb5\x2f\xfd":
        read = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False).read
    try:
        session.runtime.import_layer(
            stored_name(digest), io.BufferedReader(_Verified(session, read, digest), 1 << 16)
        )
    except (_Damaged, tarfile.TarError) as error:
        raise CorruptImage(f"{what} is damaged: {error}.") from None
    except RunnerError as error:
        session.check()
        kind = SandboxError if isinstance(error, SandboxError) else CorruptImage
        raise kind(f"{what} cannot be unpacked: {error}") from None


class _Damaged(Exception):
    pass


class _Verified(io.RawIOBase):
    """Raises in place of its end if the digest is wrong, so that the layer is never kept."""

    def __init__(self, session: BuildSession, read: Callable[[int], bytes], digest: str) -> None:
        self._session, self._read, self._digest = session, read, digest
        self._hash = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._session.check()
        try:
            chunk = self._read(len(buffer))
        except (gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError, tarfile.TarError) as error:
            raise _Damaged(error) from None
        self._hash.update(chunk)
        if not chunk and f"sha256:{self._hash.hexdigest()}" != self._digest:
            raise _Damaged("its content does not match its digest")
        buffer[: len(chunk)] = chunk
        return len(chunk)
