"""Images of a sandbox's files. Each is removed when the last thing that stands on it has gone."""

import itertools
import tempfile
import threading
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
class Lineage:
    """Where an image comes from. The defaults are for one that is no snapshot."""

    # The image as it was built, before any sandbox changed it.
    origin: str
    # What the engine stacks it on, unless it was flattened, and how many snapshots are in that stack.
    parent: Image | None = None
    depth: int = 0
    # The engine copies a container's variables into its snapshot, though they were not the image's.
    stray_variables: frozenset[str] = frozenset()
    # Of a resumable snapshot: the image that the changes count from, and what they are so far.
    resumed: tuple[Image, ChangesSoFar] | None = None
    # Its containers, the snapshots made from it, and its taker until it is discarded.
    holders: int = 1
    discarded: bool = False

    @property
    def is_snapshot(self) -> bool:
        return self.depth > 0

    def needs(self) -> list[Image]:
        return [*filter(None, [self.parent, self.resumed and self.resumed[0]])]


class DockerSnapshots:
    def __init__(self, resources: EngineResources) -> None:
        self._resources, self._engine = resources, resources.engine
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._known: dict[str, Lineage] = {}

    def lineage(self, image: Image) -> Lineage:
        return self._known.get(image.id) or Lineage(image.id)

    def take(self, container: str, spec: SandboxSpec, changes: ChangesSoFar | None) -> Image:
        """Snapshot a container that is idle or frozen. Given its `changes`, the snapshot is resumable."""
        below, number = self.lineage(spec.image), str(next(self._numbers))
        flat = below.depth >= MOST_STACKED
        with self._resources.creating():
            made = self._flatten(container, number) if flat else self._commit(container, number)
        first = below.resumed[0] if below.resumed else spec.image
        known = Lineage(
            below.origin,
            parent=None if flat else spec.image,
            depth=1 if flat else below.depth + 1,
            stray_variables=below.stray_variables.union(spec.env),
            resumed=(first, changes) if changes else None,
        )
        for other in known.needs():
            self.hold(other)
        self._known[made] = known
        return replace(spec.image, id=made)

    def _commit(self, container: str, number: str) -> str:
        params = {"container": container, "pause": 0, "changes": f"LABEL {SNAPSHOT}={number}"}
        made = self._engine.call("POST", "/commit", "take a snapshot", slow=True, params=params, json={})
        return str(made["Id"])

    def _flatten(self, container: str, number: str) -> str:
        """Copy all of a container's files into an image of one layer."""
        engine, doing = self._engine, "flatten a snapshot"
        wait, labels = engine.timeout * SLOW, {**self._resources.owner.labels, SNAPSHOT: number}
        with tempfile.NamedTemporaryFile() as tar:
            sent = engine.request("GET", f"/containers/{container}/export", doing, wait=wait, stream=True)
            with sent, engine.failures(doing, wait):
                tar.writelines(sent.iter_content(CHUNK))
            tar.flush()
            return engine.import_rootfs(Path(tar.name), "", labels, {})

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
        self._engine.remove("images", image.id)
        for other in known.needs():
            self.release(other)
