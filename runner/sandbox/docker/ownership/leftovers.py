"""Finding and removing what runners have left in the engine."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from runner.sandbox.docker.engine.client import Engine, Refused
from runner.sandbox.docker.ownership.owner import OWNER, STOPS_WITH_OWNER, forget_dead, may_be_alive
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
    # A snapshot is numbered after the one that it was made from, and must go before it.
    return [
        *_ours(engine, "containers", label, all=1),
        *_ours(engine, "networks", label),
        *_ours(engine, "volumes", label),
        *sorted(_ours(engine, "images", label, all=1), key=lambda image: -int(image.labels[SNAPSHOT])),
    ]


def _ours(engine: Engine, kind: str, label: str, **params: int) -> Iterator[EngineObject]:
    """What we made of one kind. Labels do not tell: what a user makes from our images inherits them."""
    for found in engine.labelled(kind, label, **params):
        labels, key = found.get("Labels") or {}, found.get("Id") or found["Name"]
        if kind == "images":
            name = key[7:19]
            is_ours = labels.get(SNAPSHOT, "").isdecimal() and not tags_of(found)
        else:
            name = ((found.get("Names") or [found.get("Name")])[0] or "").lstrip("/")
            is_ours = name.startswith(f"runner-{labels.get(OWNER)}-")
        if is_ours:
            yield EngineObject(kind, key, name, labels, found.get("State") == "running")


def tags_of(image: dict[str, Any]) -> list[str]:
    return [tag for tag in image.get("RepoTags") or [] if tag != "<none>:<none>"]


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
    with closing(Engine()) as engine:
        things = owned(engine, OWNER)
        tied = [thing for thing in things if STOPS_WITH_OWNER in thing.labels]
        running = {thing.labels[OWNER] for thing in tied if thing.running}
        dead = [
            thing
            for thing in things
            if not may_be_alive(thing.labels, has_running_container=thing.labels[OWNER] in running)
        ]
        refusals = {} if dry_run else remove_all(engine, dead)
    if not dry_run:
        forget_dead()
    if refusals:
        causes = "\n".join(map(str, refusals.values()))
        raise SandboxError(f"Removed {len(dead) - len(refusals)} of {len(dead)} leftovers.\n{causes}")
    return [str(thing) for thing in dead]
