"""Images of a sandbox's files. Each is removed when the last thing that stands on it has gone."""

import itertools
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from runner.sandbox.docker.containers.resumed import ChangesSoFar
from runner.sandbox.docker.engine.client import SLOW
from runner.sandbox.docker.engine.stream import CHUNK
from runner.sandbox.docker.ownership.leftovers import SNAPSHOT
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.protocol import Image, SandboxSpec

# Docker stacks 125 layers at most, the image's own among them.
MOST_STACKED = 40


@dataclass
class _Snapshot:
    # What the engine stacks it on, unless it was flattened, and how many snapshots are in that stack.
    parent: Image | None
    depth: int
    origin: str
    # The engine copies a container's variables into its snapshot, though they were not the image's.
    stray_variables: set[str]
    # Of a resumable snapshot: the image that the changes count from, and what they are so far.
    resumed: tuple[Image, ChangesSoFar] | None
    # Its containers, the snapshots made from it, and its taker until it is discarded.
    holders: int = 1
    discarded: bool = False

    def needs(self) -> list[Image]:
        return [*filter(None, [self.parent, self.resumed and self.resumed[0]])]


class DockerSnapshots:
    def __init__(self, resources: EngineResources, import_tar: Callable[[Path, dict[str, str]], str]) -> None:
        """`import_tar` makes an image of one layer with these labels, and returns its id."""
        self._resources, self._import_tar = resources, import_tar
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

    def resumed(self, image: Image) -> tuple[Image, ChangesSoFar] | None:
        known = self._known.get(image.id)
        return known.resumed if known else None

    def take(self, container: str, spec: SandboxSpec, changes: ChangesSoFar | None) -> Image:
        """Of a container that is idle or frozen. Given its `changes`, the snapshot is resumable."""
        engine, below = self._resources.engine, self._known.get(spec.image.id)
        depth, number = below.depth + 1 if below else 1, str(next(self._numbers))
        with self._resources.creating():
            if flat := depth > MOST_STACKED:
                made = self._flatten(container, number)
            else:
                params = {"container": container, "pause": 0, "changes": f"LABEL {SNAPSHOT}={number}"}
                made = engine.call("POST", "/commit", "take a snapshot", slow=True, params=params, json={})[
                    "Id"
                ]
        first = below.resumed[0] if below and below.resumed else spec.image
        known = _Snapshot(
            None if flat else spec.image,
            1 if flat else depth,
            self.origin(spec.image),
            self.stray_variables(spec.image) | set(spec.env),
            (first, changes) if changes else None,
        )
        for other in known.needs():
            self.hold(other)
        self._known[made] = known
        return replace(spec.image, id=made)

    def _flatten(self, container: str, number: str) -> str:
        """Copy all of a container's files into an image of one layer."""
        engine, doing = self._resources.engine, "flatten a snapshot"
        wait, labels = engine.timeout * SLOW, {**self._resources.owner.labels, SNAPSHOT: number}
        with tempfile.NamedTemporaryFile() as tar:
            with (
                engine.request(
                    "GET", f"/containers/{container}/export", doing, wait=wait, stream=True
                ) as sent,
                engine.failures(doing, wait),
            ):
                tar.writelines(sent.iter_content(CHUNK))
            tar.flush()
            return self._import_tar(Path(tar.name), labels)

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
        for other in known.needs():
            self.release(other)
