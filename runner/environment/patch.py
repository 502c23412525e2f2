"""Writing and removing files in a container, to undo changes or to make stored ones again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runner.sandbox.archive import Member
from runner.sandbox.protocol import Command, Sandbox

PATHS_AT_ONCE = 200


@dataclass(frozen=True)
class Patch:
    files: Sequence[Member] = ()
    removed: Sequence[str] = ()

    def __add__(self, other: "Patch") -> "Patch":
        return Patch([*self.files, *other.files], [*self.removed, *other.removed])

    def only(self, wanted: Callable[[str], bool]) -> "Patch":
        return Patch([one for one in self.files if wanted(one.path)], list(filter(wanted, self.removed)))

    def members(self) -> list[Member]:
        """The part that is put from outside. What is to go is emptied, so that it cannot bend `rm`."""
        return [*self.files, *(Member(path, b"", 0o644) for path in self.removed)]

    def finish(self, sandbox: Sandbox) -> None:
        """Remove the emptied files, once `members` are in place. An image with no `rm` keeps them."""
        for start in range(0, len(self.removed), PATHS_AT_ONCE):
            paths = self.removed[start : start + PATHS_AT_ONCE]
            sandbox.run(Command(["/bin/rm", "-f", "--", *paths], cwd="/", user="0", timeout=600))
