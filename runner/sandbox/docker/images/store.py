"""Listing, loading and pruning the engine's images."""

from contextlib import closing, suppress
from pathlib import Path

from runner.common.errors import InputError, MachineError
from runner.sandbox.docker.engine.client import SLOW, Engine, Refused
from runner.sandbox.docker.images.bases import STAND_IN_REPOSITORY
from runner.sandbox.docker.images.build import REPOSITORY
from runner.sandbox.docker.ownership.leftovers import SNAPSHOT, tags_of
from runner.sandbox.docker.ownership.owner import BUILT, any_alive
from runner.sandbox.image.stand_in import recipe
from runner.sandbox.plugin import ListedImage


def list_images() -> list[ListedImage]:
    """Every image with a name, ours or not, since any of them can be a task's base."""
    with closing(Engine()) as engine:
        found = engine.call("GET", "/images/json", "list its images", slow=True)
    listed = [ListedImage(tag, image["Id"], image["Size"]) for image in found for tag in tags_of(image)]
    return sorted(listed, key=lambda image: image.name)


def load(path: Path) -> list[str]:
    """Load what `docker save` wrote, and return the names in it."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    with file, closing(Engine()) as engine:
        try:
            messages = engine.upload("/images/load", f"load {path}", file, engine.timeout * SLOW**2, quiet=1)
        except Refused as error:
            if error.engine_disk_full:
                raise
            raise _not_an_image(path, error.reason) from None
    lines = [line for message in messages for line in str(message.get("stream") or "").splitlines()]
    if names := [line.partition(": ")[2] for line in lines if line.startswith("Loaded image")]:
        return names
    raise _not_an_image(path, "it is empty")


def _not_an_image(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not a whole image ({cause}). Make it with `docker save`.")


def prune() -> list[str]:
    """Remove what builds made, and name each thing. Bases, and images that containers use, stay."""
    if any_alive():
        raise MachineError("A run is using the Docker engine's images. Prune when it has finished.")
    current, removed = f"{STAND_IN_REPOSITORY}:{recipe().key}", []
    with closing(Engine()) as engine:
        for image in engine.labelled("images", BUILT):
            if SNAPSHOT in image["Labels"]:
                continue
            tags = tags_of(image)
            ours = [
                tag
                for tag in tags
                if _repository(tag) in (REPOSITORY, STAND_IN_REPOSITORY) and not tag.endswith(current)
            ]
            # What has no name is the finished part of a build that failed.
            for name in ours if tags else [image["Id"]]:
                with suppress(Refused):
                    engine.call("DELETE", f"/images/{name}", f"remove {name}", slow=True)
                    removed.append(name)
    return removed


def _repository(tag: str) -> str:
    # Podman puts a registry before every name.
    return tag.rpartition(":")[0].removeprefix("localhost/").removeprefix("docker.io/library/")
