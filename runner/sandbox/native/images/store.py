"""The native back end's images: a small JSON record each, which names layers that the runtime keeps."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from runner.common import locks, paths
from runner.common.errors import MachineError
from runner.common.files import write_json
from runner.sandbox.image import stand_in
from runner.sandbox.image.health import health_probe
from runner.sandbox.image.references import IMAGE_ID, canonical_name
from runner.sandbox.image.stages import DEFAULT_SHELL
from runner.sandbox.native.runtime import Runtime
from runner.sandbox.protocol import Image

FORMAT = 1
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OPTIONAL = ("command", "healthcheck")

Origin = Literal["built", "pulled", "loaded", "stand-in"]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def layer_name(*parts: object) -> str:
    """A hash of all that goes into a layer. Short, since an image's must all fit in one mount option."""
    return digest(FORMAT, *parts)[:24]


@dataclass(frozen=True)
class StoredImage:
    # Bottom first.
    layers: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": DEFAULT_PATH})
    workdir: str = "/"
    user: str = ""
    shell: tuple[str, ...] = DEFAULT_SHELL
    entrypoint: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    # The ONBUILD instructions, which run when another image is built from this one.
    triggers: tuple[str, ...] = ()
    replaced: Mapping[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    # As an image's configuration has it.
    healthcheck: Mapping[str, Any] = field(default_factory=dict)

    @property
    def fields(self) -> dict[str, Any]:
        """What is stored. The last two are left out when empty, so that older images keep their ids."""
        return {name: value for name, value in vars(self).items() if value or name not in _OPTIONAL}

    @property
    def id(self) -> str:
        return f"sha256:{digest(self.fields)}"

    @property
    def public(self) -> Image:
        return Image(
            self.id,
            self.env,
            self.workdir,
            self.user,
            self.entrypoint,
            self.volumes,
            self.replaced,
            self.command,
            health_probe(self.healthcheck, self.shell),
        )


def stand_in_image() -> StoredImage:
    recipe = stand_in.recipe()
    return StoredImage((layer_name(stand_in.NAME, recipe.key),), recipe.env)


@dataclass(frozen=True)
class ImageRecord:
    name: str
    origin: Origin
    image: StoredImage


class ImageStore:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.folder = paths.home() / "images"
        self.folder.mkdir(parents=True, exist_ok=True)
        # Shared by every runner that has the store open, so that pruning takes nothing from under one.
        self._in_use: IO[str] = (self.folder / "in-use").open("a")
        locks.share(self._in_use)

    def close(self) -> None:
        self._in_use.close()

    def find(self, reference: str) -> StoredImage | None:
        """The image of this name or id, if all its layers are there."""
        listed = self._read(self._path(reference))
        return listed.image if listed and all(map(self.runtime.has_layer, listed.image.layers)) else None

    def keep(self, image: StoredImage, origin: Origin, label: str) -> None:
        """Make the image known by its id. `label` is for listings."""
        if not self.find(image.id):
            self._write(self._path(image.id), ImageRecord(label, origin, image))

    def tag(self, image: StoredImage, origin: Origin, reference: str) -> None:
        self._write(self._path(reference), ImageRecord(canonical_name(reference), origin, image))

    def listing(self) -> list[ImageRecord]:
        found = filter(None, map(self._read, self.folder.glob("*.json")))
        unique = {(each.name, each.image.id): each for each in found}
        return [unique[key] for key in sorted(unique)]

    def prune(self, *, everything: bool) -> int:
        """Remove built images, or all, and the layers that nothing else needs. Returns the bytes freed."""
        try:
            if not locks.try_lock(self._in_use):
                raise MachineError(
                    f"Another runner is using the images in {paths.home()}. Prune them when it has finished."
                )
            return self._prune(everything)
        finally:
            locks.share(self._in_use)

    def _prune(self, everything: bool) -> int:
        needed: set[str] = set()
        for path, listed in {path: self._read(path) for path in self.folder.glob("*.json")}.items():
            outdated = listed and listed.origin == "stand-in" and listed.image != stand_in_image()
            if listed is None or everything or outdated or listed.origin == "built":
                path.unlink()
            else:
                needed.update(listed.image.layers)
        freed = 0
        for name in set(self.runtime.layer_names()) - needed:
            freed += self.runtime.layer_size(name)
            self.runtime.remove_layer(name)
            locks.forget(name)
        return freed

    def _path(self, reference: str) -> Path:
        if IMAGE_ID.fullmatch(reference):
            return self.folder / f"{reference.removeprefix('sha256:')}.json"
        return self.folder / f"name-{digest(canonical_name(reference))}.json"

    def _write(self, path: Path, listed: ImageRecord) -> None:
        write_json(path, {"format": FORMAT, **vars(listed), "image": listed.image.fields}, durable=True)

    def _read(self, path: Path) -> ImageRecord | None:
        """A damaged record counts as none, so the image is made again."""
        try:
            record = json.loads(path.read_bytes())
            if record["format"] > FORMAT:
                raise MachineError(
                    f"{path} has format {record['format']}, from a newer runner. "
                    "Upgrade this one, or set RUNNER_HOME to another folder."
                )
            fields: dict[str, Any] = {
                key: tuple(value) if isinstance(value, list) else value
                for key, value in record["image"].items()
            }
            return ImageRecord(record["name"], record["origin"], StoredImage(**fields))
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None
