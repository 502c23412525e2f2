"""Snapshots: layers that live in one runner's folder and are never synced or shared."""

from collections.abc import Sequence
from dataclasses import replace

from runner.sandbox.native.store import SandboxStore
from runner.sandbox.protocol import Image


def is_snapshot(layer: str) -> bool:
    """Whether a layer is a snapshot's. Those go by their path in the store, cached ones by a name."""
    return layer.startswith("runs/")


class NativeSnapshots:
    def __init__(self, store: SandboxStore) -> None:
        self._store = store
        self._known: dict[str, Sequence[str]] = {}

    def add(self, origin: Image, layers: Sequence[str]) -> Image:
        """Register a snapshot, whose own layer is the last of `layers`."""
        image = replace(origin, id=f"snapshot:{layers[-1]}")
        self._known[image.id] = layers
        return image

    def layers(self, image: Image) -> Sequence[str] | None:
        return self._known.get(image.id)

    def discard(self, image: Image) -> None:
        if layers := self._known.pop(image.id, None):
            self._store.remove_later(layers[-1])
