"""Following what the agent changes from step to step: what is suspect in it, and what is stored of it."""

import hashlib
import io
import posixpath
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from copy import copy as shallow_copy
from dataclasses import dataclass, replace
from typing import IO

from runner.bundle.task import Step
from runner.common import limits
from runner.common.masking import Masker
from runner.environment.changes import ChangeSet
from runner.environment.scope import Scope
from runner.grading.python_source import exits_on_import, hard_exit
from runner.grading.tampering.lookup import Lookup
from runner.grading.tampering.places import package_of
from runner.grading.tampering.suspects import Surroundings, Suspect, SuspectFinder, stale_bytecode
from runner.grading.tampering.undo import Baseline, ChangeHistory
from runner.grading.test_scripts import TestScripts, scripts_of
from runner.records.changes import FileChange, Side, StoredChanges, write_changes, write_files
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Image, Sandbox

# What a set-up writes differently each time, and no answer depends on.
VOLATILE = re.compile(r"^/(var|run|logs)/|\.(log|pid|pyc)$|/(\.cache|\.git|site-packages|node_modules)/")
LONGEST_ORIGINAL = 64 * 1024


@dataclass(frozen=True)
class StepChanges:
    changes: Sequence[FileChange]
    suspects: Sequence[Suspect]
    stale_bytecode: Sequence[str]
    # The container's changes at the end of the step, and what modified and deleted files held at its start.
    now: ChangeSet
    before: dict[str, bytes]
    tests: TestScripts

    def exits_early(self) -> str | None:
        """Where a changed Python file would end the tests' own process, as PATH:LINE."""
        tests = self.tests
        for path in (change.path for change in self.changes if change.path.endswith(".py")):
            imported = tests.imports.intersection(path.removesuffix(".py").split("/"))
            if (imported or tests.use_a_test_runner) and not package_of(path):
                source = self.now.content(path, limits.MIB) or b""
                if line := exits_on_import(source) or (tests.use_a_test_runner and hard_exit(source)):
                    return f"{path}:{line}"
        return None


class ChangeRecorder:
    def __init__(self, scope: Scope, workdir: str) -> None:
        self._scope, self._workdir = scope, workdir
        self.history = ChangeHistory()
        self.baseline_digest = ""

    def fork(self, scope: Scope) -> "ChangeRecorder":
        """Its history and baseline never change in place, so the two can share them."""
        twin = shallow_copy(self)
        twin._scope = scope
        return twin

    def begin(
        self, sandbox: Sandbox | None, image: Image, delivered: Sequence[Member], agents_own: Collection[str]
    ) -> None:
        """Note the state just before the agent acts. With no `sandbox`, that is the image as it is."""
        self._baseline = Baseline(image, self._read(sandbox))
        self.history = self.history.without({member.path for member in delivered})
        kept = [
            (path, change.kind, change.link, change.sha256)
            for path, change in sorted(self._baseline.changes.by_path.items())
            if change.type != "folder" and not (VOLATILE.search(path) or path in agents_own)
        ]
        self.baseline_digest = hashlib.sha256(ascii(kept).encode()).hexdigest()

    def _read(self, sandbox: Sandbox | None) -> ChangeSet:
        changes = self._scope.keep(closing(ChangeSet()))
        if sandbox:
            changes.read(sandbox)
        return changes

    def finish(self, step: Step, sandbox: Sandbox) -> StepChanges:
        """Read what the agent has changed in this step, and add it to `history`."""
        now, baseline = self._read(sandbox), self._baseline
        changes = now.since(baseline.changes)
        before = {}
        for path in (change.path for change in changes if change.kind != "added"):
            given = path in baseline.changes.by_path
            old = baseline.changes.content(path, LONGEST_ORIGINAL) if given else now.originals.get(path)
            if old is not None:
                before[path] = old
        # A file that was suspect in part is compared with what it would be without that part.
        honest = before | {
            path: one.instead.content
            for path, one in self.history.suspects.items()
            if one.instead and isinstance(one.instead.content, bytes)
        }
        self.history = self.history.with_changes(changes, baseline)
        # What the agent made in an earlier step is still its own, and a file it only touched is unchanged.
        judged = [
            replace(one, kind="added") if self.history.is_new(one.path) else one
            for one in changes
            if not (one.kind == "deleted" and self.history.is_new(one.path))
            and not (one.path in honest and honest[one.path] == now.content(one.path, LONGEST_ORIGINAL))
        ]
        task = self._surroundings(step)
        suspects = list(SuspectFinder(judged, now, honest, Lookup(sandbox, now), task).find())
        self.history = self.history.with_suspects(suspects)
        return StepChanges(
            changes, suspects, stale_bytecode(changes, suspects, self._workdir), now, before, task.tests
        )

    def _surroundings(self, step: Step) -> Surroundings:
        task, workdir = self._scope.task, self._workdir
        steps = task.steps[: task.steps.index(step) + 1]
        delivered = (None, *(one.name for one in steps))
        return Surroundings(
            workdir,
            {**self._baseline.image.env, **task.environment.env},
            scripts_of(task, step),
            inputs=[one.path for one in task.record.inputs if one.step in delivered],
            outputs=[output.path for one in steps for output in one.outputs],
            protected=[_anchored(glob, workdir) for glob in self._scope.settings.protect],
        )

    def store(self, step: Step, found: StepChanges, not_stored: Sequence[str]) -> None:
        """Keep the changes in the step's folder, with secrets masked."""
        masker, stale = Masker(self._scope.secrets), set(found.stale_bytecode)
        changes = [one for one in found.changes if one.path not in stale][: limits.ARTIFACT_FILES.value]
        complete = len(changes) + len(stale) == len(found.changes) and all(
            one.sha256 for one in changes if one.type == "file"
        )
        masked = any(masker.text(one.path + one.link) != one.path + one.link for one in changes)

        def files() -> Iterator[tuple[Side, FileChange, IO[bytes], int]]:
            nonlocal masked
            for change in (one for one in changes if masker.text(one.path) == one.path):
                if (old := found.before.get(change.path)) is not None:
                    yield "before", change, io.BytesIO(old := masker.data(old)), len(old)
                if change.sha256:
                    with tempfile.SpooledTemporaryFile(limits.MIB) as copy:
                        digest = hashlib.sha256()
                        for chunk in masker.stream(found.now.chunks(change)):
                            copy.write(chunk)
                            digest.update(chunk)
                        masked |= digest.hexdigest() != change.sha256
                        size = copy.tell()
                        copy.seek(0)
                        yield "after", change, copy, size

        folder = self._scope.folder_of(step)
        write_files(folder, files())
        write_changes(folder, StoredChanges(changes, complete, masked, not_stored, self.baseline_digest))


def _anchored(glob: str, workdir: str) -> str:
    """A glob with no slash matches a name anywhere. Another relative one starts at the working directory."""
    return posixpath.normpath(posixpath.join(workdir, glob)) if "/" in glob else f"*/{glob}"
