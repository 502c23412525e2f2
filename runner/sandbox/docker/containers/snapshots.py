"""Images of a sandbox's files. Each is removed when the last thing that stands on it has gone."""

import itertools
import threading
from dataclasses import dataclass, replace

from runner.sandbox.docker.ownership.leftovers import SNAPSHOT
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.protocol import Image, SandboxSpec


@dataclass
class _Snapshot:
    parent: Image
    origin: str
    # The engine copies a container's variables into its snapshot, though they were not the image's.
    stray_variables: set[str]
    # Its containers, the snapshots made from it, and its taker until it is discarded.
    holders: int = 1
    discarded: bool = False


class DockerSnapshots:
    def __init__(self, resources: EngineResources) -> None:
        self._resources = resources
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._known: dict[str, _Snapshot] = {}

    def __contains__(self, image: Image) -> bool:
        return image.id in self._known

    def origin(self, image: Image) -> str:
        """The image as it was built, before any sandbox changed it."""
        known = self._known.get(image.id)
        return known.origin if known else image.id

    def stray_variables(self, image: Image) -> set[str]:
        known = self._known.get(image.id)
        return known.stray_variables if known else set()

    def take(self, container: str, spec: SandboxSpec, *, freeze: bool) -> Image:
        params = {
            "container": container,
            "pause": int(freeze),
            "changes": f"LABEL {SNAPSHOT}={next(self._numbers)}",
        }
        with self._resources.creating():
            made = self._resources.engine.call(
                "POST", "/commit", "take a snapshot", slow=True, params=params, json={}
            )
        self.hold(spec.image)
        stray = self.stray_variables(spec.image) | set(spec.env)
        self._known[made["Id"]] = _Snapshot(spec.image, self.origin(spec.image), stray)
        return replace(spec.image, id=made["Id"])

    def hold(self, image: Image) -> None:
        with self._lock:
            if known := self._known.get(image.id):
                known.holders += 1

    def discard(self, image: Image) -> None:
        with self._lock:
            known = self._known.get(image.id)
            if not known or known.discarded:
                return
            known.discarded = True
        self._resources.later(lambda: self.release(image))

    def release(self, image: Image) -> None:
        with self._lock:
            if not (known := self._known.get(image.id)):
                return
            known.holders -= 1
            if known.holders:
                return
            del self._known[image.id]
        self._resources.engine.remove("images", image.id)
        self.release(known.parent)
