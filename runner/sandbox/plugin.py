"""A back end as a whole: opening it, and the upkeep that must work even where it cannot be opened."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from runner.sandbox.protocol import Backend, BackendOptions, Progress


class Diagnosis(NamedTuple):
    """One thing that was examined. `ok` is None if it works in part."""

    what: str
    ok: bool | None
    detail: str
    fix: str = ""
    # Another back end, which would not have this problem.
    alternative: str = ""

    @classmethod
    def failed(cls, what: str, error: Exception, alternative: str) -> "Diagnosis":
        """From an error whose first sentence is its cause, and the rest its fix."""
        cause, _, fix = str(error).partition(". ")
        return cls(what, False, cause.rstrip("."), fix, alternative)


class ListedImage(NamedTuple):
    name: str
    id: str
    # In bytes, with the layers that it shares with other images.
    size: int


@dataclass(frozen=True)
class Pruned:
    """What pruning removed, in whichever measure the back end knows."""

    images: int | None = None
    freed_bytes: int | None = None


class Plugin(Protocol):
    """Each is listed in `runner.sandbox.BACKENDS`, and imports its back end only when a method needs it."""

    # Its name in a sentence.
    title: str

    def is_usable(self) -> bool:
        """A quick guess, by which the default back end is chosen."""

    def open(self, options: BackendOptions) -> Backend:
        """Raises MachineError where this machine cannot run it."""

    def diagnose(self) -> list[Diagnosis]:
        """What it can do on this machine, and how to fix what it cannot."""

    def remove_leftovers(self, *, dry_run: bool) -> list[str]:
        """Remove and name what killed processes left. Raises MachineError if that is out of reach."""

    def list_images(self) -> list[ListedImage]: ...

    def load_images(self, path: Path, progress: Progress) -> list[str]:
        """Take in what `docker save` wrote, and return the names in it."""

    def prune_images(self, *, bases_too: bool) -> Pruned:
        """Remove what builds made. Raises MachineError while a run is using it."""
