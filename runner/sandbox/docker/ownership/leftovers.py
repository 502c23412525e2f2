"""Finding and removing what runners have left in the engine."""

from dataclasses import dataclass

from runner.sandbox.docker.engine.client import Engine, Refused
from runner.sandbox.docker.ownership.owner import OWNER, TETHERED, forget_dead, may_be_alive
from runner.sandbox.protocol import SandboxError

# A snapshot's number.
SNAPSHOT = "runner.snapshot"


@dataclass(frozen=True)
class EngineObject:
    kind: str
    id: str
    name: str
    labels: dict[str, str]
    running: bool

    def __str__(self) -> str:
        return f"{'snapshot' if self.kind == 'images' else self.kind.removesuffix('s')} {self.name}"


def owned(engine: Engine, label: str) -> list[EngineObject]:
    """All that has the label, in an order in which it can be removed."""
    things = []
    for kind in ("containers", "networks", "volumes", "images"):
        params = {"all": 1} if kind in ("containers", "images") else {}
        for found in engine.labelled(kind, label, **params):
            labels, key = found.get("Labels") or {}, found.get("Id") or found["Name"]
            name = (found.get("Names") or [found.get("Name")])[0] if kind != "images" else None
            thing = EngineObject(
                kind, key, (name or key[7:19]).lstrip("/"), labels, found.get("State") == "running"
            )
            if _is_ours(thing, found.get("RepoTags") or []):
                things.append(thing)
    # A snapshot is numbered after the one that it was made from, and must go before it.
    snapshots = [thing for thing in things if thing.kind == "images"]
    snapshots.sort(key=lambda thing: int(thing.labels[SNAPSHOT]), reverse=True)
    return [thing for thing in things if thing.kind != "images"] + snapshots


def remove_all(engine: Engine, things: list[EngineObject]) -> dict[str, Refused]:
    """Remove these in order, and return the engine's refusals by id."""
    refusals = {}
    for thing in things:
        try:
            engine.remove(thing.kind, thing.id)
        except Refused as error:
            refusals[thing.id] = error
    return refusals


def clean(dry_run: bool) -> list[str]:
    """Remove what belongs to runners that have died, and name each thing."""
    engine = Engine()
    try:
        things = owned(engine, OWNER)
        tethered = {thing.labels[OWNER] for thing in things if thing.running and TETHERED in thing.labels}
        dead = [
            thing
            for thing in things
            if not may_be_alive(thing.labels, has_tethered=thing.labels[OWNER] in tethered)
        ]
        refusals = {} if dry_run else remove_all(engine, dead)
    finally:
        engine.close()
    if not dry_run:
        forget_dead()
    if refusals:
        causes = "\n".join(map(str, refusals.values()))
        raise SandboxError(f"Removed {len(dead) - len(refusals)} of {len(dead)} leftovers.\n{causes}")
    return [str(thing) for thing in dead]


def _is_ours(thing: EngineObject, tags: list[str]) -> bool:
    """Whether we made it. Labels do not tell: what a user makes from our images inherits them."""
    if thing.kind == "images":
        return thing.labels.get(SNAPSHOT, "").isdecimal() and set(tags) <= {"<none>:<none>"}
    return thing.name.startswith(f"runner-{thing.labels.get(OWNER)}-")
