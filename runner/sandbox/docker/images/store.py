"""Listing, loading and pruning the engine's images."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.common.errors import InputError, MachineError
from runner.sandbox.docker.engine.client import FULL_DISK, SLOW, Engine, Refused
from runner.sandbox.docker.images.bases import STAND_IN_REPOSITORY, failure_in
from runner.sandbox.docker.images.build import REPOSITORY
from runner.sandbox.docker.ownership.leftovers import SNAPSHOT
from runner.sandbox.docker.ownership.owner import BUILT, any_alive
from runner.sandbox.image.stand_in import recipe
from runner.sandbox.protocol import SandboxError


@dataclass(frozen=True)
class Listed:
    name: str
    id: str
    # Layers that it shares with other images are counted too.
    size: int


def list_images() -> list[Listed]:
    """Every image with a name, ours or not, since any of them can be a task's base."""
    with closing(Engine()) as engine:
        found = engine.call("GET", "/images/json", "list its images", slow=True)
    listed = [Listed(tag, image["Id"], image["Size"]) for image in found for tag in _tags(image)]
    return sorted(listed, key=lambda image: image.name)


def load(path: Path) -> list[str]:
    """Load what `docker save` wrote, and return the names in it."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    names, doing, error_text = [], f"load {path}", ""
    with file, closing(Engine()) as engine:
        deadline = time.monotonic() + engine.timeout * SLOW * SLOW
        try:
            for message in engine.feed("/images/load", doing, deadline, params={"quiet": 1}, data=file):
                error_text = error_text or failure_in(message, doing)
                lines = str(message.get("stream") or "").splitlines()
                names += [line.partition(": ")[2] for line in lines if line.startswith("Loaded image")]
        except TimeoutError:
            raise SandboxError(f"The Docker engine took too long to {doing}. Restart it.") from None
        except Refused as error:
            if FULL_DISK in error.reason.lower():
                raise
            error_text = error.reason
    if error_text or not names:
        raise InputError(
            f"{path} is not a whole image ({error_text or 'it is empty'}). Make it with `docker save`."
        )
    return names


def prune() -> list[str]:
    """Remove what builds made, and name each thing. Bases, and images that containers use, stay."""
    if any_alive():
        raise MachineError("A run is using the Docker engine's images. Prune when it has finished.")
    current, removed = f"{STAND_IN_REPOSITORY}:{recipe().key}", []
    with closing(Engine()) as engine:
        for image in engine.labelled("images", BUILT):
            if SNAPSHOT in image["Labels"]:
                continue
            tags = _tags(image)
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


def _tags(image: dict[str, Any]) -> list[str]:
    return [tag for tag in image.get("RepoTags") or [] if tag != "<none>:<none>"]


def _repository(tag: str) -> str:
    # Podman puts a registry before every name.
    return tag.rpartition(":")[0].removeprefix("localhost/").removeprefix("docker.io/library/")
