"""A container's changes, read straight from its upper layer where the runner may do that.

The engine finds the same list by comparing every file of the image, which costs more than the rest of a
small trial.
"""

import re
from pathlib import Path

from runner.sandbox.docker.engine.client import Engine
from runner.sandbox.overlay import list_changes
from runner.sandbox.protocol import Change

_OPAQUE = "trusted.overlay.opaque"
_SYS_ADMIN = 1 << 21


def read_changes(engine: Engine, container: str) -> list[Change] | None:
    """The container's changes, or None if only the engine can tell."""
    if not (engine.endpoint.is_local and _has_plain_layers(engine) and _can_read_opaque_mark()):
        return None
    found = engine.call("GET", f"/containers/{container}/json", "describe a container")
    try:
        # Their names are random, so an engine on another machine names nothing that is here.
        layers = found["GraphDriver"]["Data"]
        lowers = layers["LowerDir"].split(":")
        if all(Path(lower).is_dir() for lower in lowers):
            return [Change.of(*each) for each in list_changes([layers["UpperDir"]], lowers, _OPAQUE)]
    except (KeyError, OSError):
        pass
    return None


def _has_plain_layers(engine: Engine) -> bool:
    """Whether a renamed folder shows in full in the upper layer, which "Native Overlay Diff" means."""
    status = dict(engine.info.get("DriverStatus") or [])
    return (
        engine.info.get("Driver") == "overlay2"
        and status.get("Native Overlay Diff") == "true"
        and status.get("userxattr") != "true"
        # Its files would belong to other ids than they do inside.
        and "name=userns" not in (engine.info.get("SecurityOptions") or [])
    )


def _can_read_opaque_mark() -> bool:
    """Whether we can read the mark of a replaced folder. Only the machine's own administrator can."""
    try:
        status, ids = Path("/proc/self/status").read_bytes(), Path("/proc/self/uid_map").read_text()
    except OSError:
        return False
    held = re.search(rb"^CapEff:\s*(\w+)", status, re.MULTILINE)
    return bool(held and int(held[1], 16) & _SYS_ADMIN) and ids.split() == ["0", "0", "4294967295"]
