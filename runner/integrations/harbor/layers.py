"""Installing an agent once for each image. The snapshot serves later trials until the back end closes."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from runner.common.cancel import Cancel
from runner.sandbox.protocol import Backend, Image

# A task with an image for each seed would otherwise keep them all on disk.
MOST_LAYERS = 64


@dataclass
class _Layer:
    lock: threading.Lock = field(default_factory=threading.Lock)
    built: bool = False
    image: Image | None = None


_layers: WeakKeyDictionary[Backend, dict[Hashable, _Layer]] = WeakKeyDictionary()
_lock = threading.Lock()


def cached_layer(
    backend: Backend, key: Hashable, build: Callable[[], Image | None], cancel: Cancel
) -> Image | None:
    """What `build` gave the first time that it did not raise. None means that each trial must install."""
    with _lock:
        layers = _layers.setdefault(backend, {})
        if key not in layers and len(layers) >= MOST_LAYERS:
            return None
        layer = layers.setdefault(key, _Layer())
    while not layer.lock.acquire(timeout=0.2):
        cancel.check()
    try:
        if not layer.built:
            layer.image, layer.built = build(), True
        return layer.image
    finally:
        layer.lock.release()
