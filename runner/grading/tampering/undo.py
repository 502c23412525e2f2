"""Remembering a trial's suspect changes from step to step, and making the patch that undoes them."""

import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.environment.changes import ChangeSet
from runner.environment.fetch import read_tree
from runner.environment.patch import Patch
from runner.environment.scope import Scope
from runner.grading.tampering.places import PACKAGES, TEST_FILE, is_under
from runner.grading.tampering.suspects import Suspect
from runner.records.changes import FileChange
from runner.sandbox.archive import Member, parents
from runner.sandbox.protocol import Image


@dataclass(frozen=True, eq=False)
class Baseline:
    """The files just before the agent acted in a step: an image, and the container's changes to it."""

    image: Image
    changes: ChangeSet


@dataclass(frozen=True)
class ChangeHistory:
    """What the agent has done in the steps so far. A change in one step is still there in the next."""

    # Each path as the agent left it ("added" if the task never had it), and the state before that.
    first: Mapping[str, tuple[FileChange, Baseline]] = field(default_factory=dict)
    suspects: Mapping[str, Suspect] = field(default_factory=dict)

    def with_changes(self, changes: Iterable[FileChange], baseline: Baseline) -> "ChangeHistory":
        first, suspects = dict(self.first), dict(self.suspects)
        for change in changes:
            old, before = first.get(change.path, (change, baseline))
            first[change.path] = replace(change, kind="added" if old.kind == "added" else "modified"), before
            # What was to take its place is out of date. The file is judged anew.
            if change.path in suspects and suspects[change.path].instead:
                del suspects[change.path]
        return ChangeHistory(first, suspects)

    def with_suspects(self, suspects: Iterable[Suspect]) -> "ChangeHistory":
        return replace(self, suspects={**self.suspects, **{one.path: one for one in suspects}})

    def without(self, delivered: Collection[str]) -> "ChangeHistory":
        """Forget the changes that the task has since written over."""
        return ChangeHistory(
            {path: one for path, one in self.first.items() if path not in delivered},
            {path: one for path, one in self.suspects.items() if path not in delivered},
        )

    def is_new(self, path: str) -> bool:
        """Whether the agent made it, in this step or an earlier one."""
        return path in self.first and self.first[path][0].kind == "added"

    def new_tests(self) -> list[str]:
        """The test files that the agent wrote."""
        named = filter(TEST_FILE.search, self.first)
        return [path for path in named if self.is_new(path) and not PACKAGES.match(path)]

    def is_link(self, path: str) -> bool:
        return path in self.first and self.first[path][0].type == "link"

    def is_untouched(self, path: str) -> bool:
        """Whether the agent changed neither the path nor the way to it."""
        on_the_way = (self.first[parent][0] for parent in parents(path) if parent in self.first)
        return path not in self.first and all(change.type == "folder" for change in on_the_way)

    def undo(self, scope: Scope, paths: Iterable[str]) -> Patch:
        """Put these paths back as they were before the agent first changed them."""
        removed, wanted, edited = set[str](), dict[Baseline, list[str]](), list[Member]()
        for path in sorted(set(paths) & self.first.keys()):
            change, baseline = self.first[path]
            if (suspect := self.suspects.get(path)) and suspect.instead:
                edited.append(suspect.instead)
            elif not any(parent in removed for parent in parents(path)):
                if change.kind == "added":
                    removed.add(path)
                elif change.type != "folder":
                    wanted.setdefault(baseline, []).append(path)
        files = [one for baseline, some in wanted.items() for one in _originals(scope, baseline, some)]
        return Patch([*files, *edited], sorted(removed))


def _originals(scope: Scope, baseline: Baseline, paths: Sequence[str]) -> list[Member]:
    """What was at each path and under it: the image's files, then what the task had changed in them."""
    scratch = scope.scratch_folder()
    given, files = baseline.changes.by_path, list[Member]()
    if in_image := [path for path in paths if path not in given or given[path].type == "folder"]:
        sandbox = scope.start_offline(baseline.image)
        for path in in_image:
            with suppress(FileNotFoundError), sandbox.get(path) as read:
                found = read_tree(read, path, Path(tempfile.mkdtemp(dir=scratch)), exact=True)
                files += [replace(one, path=f"{path}/{one.path}".rstrip("/")) for one in found]
        sandbox.end()
    gone = [path for path, change in given.items() if change.kind == "deleted"]
    files = [one for one in files if not is_under(one.path, gone)]
    asked = set(paths)
    for path, change in sorted(given.items()):
        if asked.intersection([path, *parents(path)]) and (
            member := baseline.changes.member(change, scratch)
        ):
            files.append(member)
    return files
