"""Snapshots: layers that live in one runner's folder and are never synced or shared."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from runner.sandbox.native.store import SandboxStore
from runner.sandbox.protocol import Image

# The kernel stacks 500 layers at most, and looks a path up in each. A run of twice this many is shortened.
MERGED_AT_ONCE = 32


def is_snapshot(layer: str) -> bool:
    """Whether a layer is a snapshot's. Those go by their path in the store, cached ones by a name."""
    return layer.startswith("runs/")


@dataclass(frozen=True)
class _Stack:
    """A snapshot's layers, bottom first."""

    base: Sequence[str]
    # Of a resumable snapshot: the layers that count among the changes of a sandbox that starts from it.
    resumed: Sequence[str] = ()


class NativeSnapshots:
    """A layer is removed when no snapshot or sandbox holds it any more."""

    def __init__(self, store: SandboxStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._known: dict[str, _Stack] = {}
        self._holders = Counter[str]()
        self._sizes: dict[str, int] = {}

    def add(self, origin: Image, base: Sequence[str], changes: Sequence[str], *, resumable: bool) -> Image:
        """Register a snapshot of a sandbox, given the layers below its changes and those that hold them."""
        with self.holding(changes), ExitStack() as merged:
            if resumable:
                stack = _Stack(base, self._shortened(changes, merged))
            else:
                stack = _Stack(self._shortened([*base, *changes], merged))
            self.hold([*stack.base, *stack.resumed])
        image = replace(origin, id=f"snapshot:{next(self._numbers)}")
        self._known[image.id] = stack
        return image

    def _shortened(self, layers: Sequence[str], merged: ExitStack) -> Sequence[str]:
        """The same files in few enough layers. Merging copies, so it takes the lightest run of them."""
        while len(ours := list(filter(is_snapshot, layers))) >= 2 * MERGED_AT_ONCE:
            sizes = list(map(self._size, ours))
            starts = range(len(ours) - MERGED_AT_ONCE + 1)
            start = min(starts, key=lambda at: sum(sizes[at : at + MERGED_AT_ONCE]))
            start, layer = start + len(layers) - len(ours), self._store.new_path()
            merged.enter_context(self.holding([layer]))
            self._store.file_worker.call("merge", list(layers[start : start + MERGED_AT_ONCE]), layer)
            layers = [*layers[:start], layer, *layers[start + MERGED_AT_ONCE :]]
        return layers

    def _size(self, layer: str) -> int:
        if layer not in self._sizes:
            self._sizes[layer] = self._store.file_worker.call("measure", [layer])
        return self._sizes[layer]

    def layers(self, image: Image) -> Sequence[str] | None:
        stack = self._known.get(image.id)
        return [*stack.base, *stack.resumed] if stack else None

    def resumed(self, image: Image) -> Sequence[str]:
        """The top layers of a resumable snapshot, which hold the changes so far."""
        stack = self._known.get(image.id)
        return stack.resumed if stack else ()

    def discard(self, image: Image) -> None:
        if stack := self._known.pop(image.id, None):
            self.release([*stack.base, *stack.resumed])

    @contextmanager
    def holding(self, layers: Sequence[str]) -> Iterator[None]:
        self.hold(layers)
        try:
            yield
        finally:
            self.release(layers)

    def hold(self, layers: Sequence[str]) -> None:
        with self._lock:
            self._holders.update(filter(is_snapshot, layers))

    def release(self, layers: Sequence[str]) -> None:
        with self._lock:
            for layer in filter(is_snapshot, layers):
                self._holders[layer] -= 1
                if not self._holders[layer]:
                    del self._holders[layer]
                    self._sizes.pop(layer, None)
                    self._store.remove_later(layer)
