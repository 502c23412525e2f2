"""The changes of a container that resumes another. The engine knows only those since its own image."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from runner.sandbox.archive import parents
from runner.sandbox.protocol import Change


@dataclass(frozen=True)
class ChangesSoFar:
    """What a line of containers has changed in the image that the first of them started from."""

    by_path: Mapping[str, Change] = field(default_factory=dict)
    # The paths that were at some time deleted or no folder, so that all the image has under them is gone.
    emptied: Collection[str] = frozenset()

    def then(
        self,
        listed: Iterable[Change],
        is_folder: Callable[[Change], bool],
        in_image: Callable[[str], Iterable[str]],
    ) -> "ChangesSoFar":
        """With the next container's changes added. `in_image` lists what is under a path, parents first."""
        later = {change.path: change for change in listed}
        folders = set(map(posixpath.dirname, later))

        def holds_paths(change: Change) -> bool:
            return change.kind != "deleted" and (change.path in folders or is_folder(change))

        cut = {path for path, change in later.items() if change.kind != "added" and not holds_paths(change)}
        merged = {
            # Details would be out of date once another container has run.
            path: replace(change, details=None)
            for path, change in self.by_path.items()
            if cut.isdisjoint(parents(path))
        }
        for path, change in later.items():
            if (old := merged.get(path)) is None:
                merged[path] = change
            elif change.kind != "deleted":
                kind = old.kind if old.kind == "added" else "modified"
                merged[path] = Change(path, kind, change.details, old.original)
            elif old.kind == "added":
                del merged[path]
            else:
                merged[path] = Change(path, "deleted", None, old.original)

        # A folder that was made again. The engine takes all that is in it for new, and misses what is not.
        remade = {path for path in self.emptied if path in later and holds_paths(later[path])}
        for path in (path for top in remade for path in in_image(top)):
            if change_there := merged.get(path):
                merged[path] = replace(change_there, kind="modified")
                cut |= set() if holds_paths(change_there) else {path}
            elif cut.isdisjoint(parents(path)):
                merged[path] = Change(path, "deleted")
                cut.add(path)
        emptied = {*self.emptied, *cut} - remade
        return ChangesSoFar(
            merged, {path for path in emptied if path in merged and merged[path].kind != "added"}
        )
