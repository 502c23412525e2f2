"""Giving the tests' container what their installs would write, wherever that is certain."""

import functools
import hashlib
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.bundle.contents import list_files
from runner.bundle.task import Step, Task, VerifierMode
from runner.common import locks
from runner.common.cancel import Cancel
from runner.common.errors import InputError, RunnerError, TaskFailure
from runner.common.limits import MIB
from runner.common.text import printable
from runner.environment.changes import NOT_WORK, ChangeSet
from runner.environment.host import Host
from runner.environment.network import NetworkAccess
from runner.environment.scope import Scope
from runner.environment.settings import TrialSettings
from runner.grading.installs import store
from runner.grading.installs.fill import FillFailed, Installs
from runner.grading.installs.footprint import Footprint
from runner.grading.installs.opening import Opening, read_opening
from runner.grading.work import Work
from runner.records.changes import FileChange
from runner.records.trial import InstallCacheUse
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Image, Sandbox, SandboxWrecked

# How long the trials of one host go without trying a failed fill again.
RETRY_SECONDS = 600
# By key: when a fill last failed, and why.
_FAILURES = weakref.WeakKeyDictionary[Host, dict[str, tuple[float, str]]]()


class NotReused(RunnerError):
    """Why the tests install for themselves."""


def reuse(scope: Scope, work: Work, sandbox: Sandbox, network: NetworkAccess) -> InstallCacheUse:
    """Put the cached files in the tests' container, with a test.sh that lacks the commands which wrote them.

    If that could give another result than the commands would, the container is left as it is.
    """
    try:
        image = work.image
        if work.mode == "separate":
            image = scope.image_of(work.step.verifier.separate.environment)
        assert image
        installs = _installs(scope, work.step, work.mode, image)
        _check_only_files_differ(work, network)
        changes = _changes(work, sandbox, network)
        # Before a fill that this trial could not use.
        _check_untouched(Footprint(), changes)
        with _filled(installs, scope.folder_of(work.step)) as found:
            _check_untouched(found.entry.footprint, changes)
            _put(installs, found, sandbox)
    except NotReused as why:
        return InstallCacheUse(used=False, reason=printable(str(why)))
    filled_at = datetime.fromtimestamp(found.entry.filled_at, UTC)
    return InstallCacheUse(used=True, key=installs.key, filled_at=filled_at)


def prepare(host: Host, task: Task, settings: TrialSettings) -> list[str]:
    """Fill the cache for each step whose tests start by installing. Returns the causes of any failures."""
    causes = []
    for step in (step for step in task.steps if _opening(step.tests, task.digest)):
        mode = task.verifier_mode(step, settings.verifier_mode)
        environment = step.verifier.separate.environment if mode == "separate" else task.environment
        for seed in task.record.seeds if environment.takes_seed else (None,):
            with (
                TemporaryDirectory() as logs,
                Scope(host, task, seed, settings, Path(logs), Cancel()) as scope,
            ):
                try:
                    with _filled(_installs(scope, step, mode, scope.image_of(environment)), Path(logs)):
                        pass
                except (NotReused, InputError, TaskFailure) as why:
                    causes.append(str(why))
    return list(dict.fromkeys(causes))


def _installs(scope: Scope, step: Step, mode: VerifierMode, image: Image) -> Installs:
    in_image = mode == "separate" and step.verifier.separate.holds_tests
    if in_image or not (opening := _opening(step.tests, scope.task.digest)):
        raise NotReused("test.sh does not start with an install that the cache knows")
    installs = Installs(scope, step, mode, image, opening)
    if installs.environment.compose or image.volumes or (mode == "separate" and image.entrypoint):
        raise NotReused("the tests' container has compose services, a volume or an entrypoint")
    return installs


@functools.lru_cache(256)
def _opening(folders: tuple[Path, ...], digest: str) -> Opening | None:
    """`digest` is there to end the caching when the task is edited."""
    files = {f"/tests/{name}": file for folder in folders for name, file in list_files(folder).items()}

    def read(path: str) -> str | None:
        if path not in files or not files[path].is_file() or files[path].stat().st_size > MIB:
            return None
        try:
            return files[path].read_bytes().decode()
        except UnicodeDecodeError:
            return None

    return read_opening(read("/tests/test.sh") or "", read)


def _check_only_files_differ(work: Work, network: NetworkAccess) -> None:
    if work.sandbox and (work.unseen or work.sandbox.busy() or work.sandbox.unsaved()):
        raise NotReused("the agent's container has running processes, or changes that no snapshot holds")
    if work.mode == "shared" and network.network != "none":
        raise NotReused("the agent may have changed how its container looks hosts up")
    if work.exits_early:
        raise NotReused("the work may end the tests early, so their output must compare with the oracle's")


def _changes(work: Work, sandbox: Sandbox, network: NetworkAccess) -> list[FileChange]:
    """All that differs from the clean image in the tests' container, whoever changed it."""
    with closing(ChangeSet()) as here:
        here.read(sandbox)
    earlier = () if work.mode == "separate" else work.differences
    # A fill has these too.
    trust = {
        (one.path, hashlib.sha256(one.content).hexdigest())
        for one in network.files
        if isinstance(one.content, bytes)
    }
    found = [one for changes in (*earlier, here) for one in changes.by_path.values()]
    unlisted = [FileChange(folder.rstrip("/"), "added", "special") for folder in NOT_WORK]
    return [one for one in found if (one.path, one.sha256) not in trust] + unlisted


def _check_untouched(footprint: Footprint, changes: Sequence[FileChange]) -> None:
    if path := footprint.first_conflict(changes):
        raise NotReused(f"{path} is not as in the image")


def _fill_if_needed(installs: Installs, logs: Path) -> None:
    """One trial fills. Others wait for it, in any process, and do not try in turn if it fails."""
    if store.has(installs.key, installs.lifetime):
        return
    scope, failures, waited = installs.scope, _FAILURES.setdefault(installs.scope.host, {}), False

    def waiting() -> None:
        nonlocal waited
        waited = True
        scope.cancel.check()

    try:
        with locks.exclusive(f"installs-{installs.key}", waiting):
            if store.has(installs.key, installs.lifetime):
                return
            failed_at, cause = failures.get(installs.key, (-RETRY_SECONDS, "it failed for another trial"))
            if not waited and time.monotonic() - failed_at >= RETRY_SECONDS:
                try:
                    installs.fill(logs)
                    return
                except (FillFailed, SandboxWrecked, OSError) as error:
                    cause = str(error)
                    failures[installs.key] = time.monotonic(), cause
    except OSError as error:
        cause = str(error)
    raise NotReused(f"the cache could not be filled: {cause}")


@contextmanager
def _filled(installs: Installs, logs: Path) -> Iterator[store.OpenEntry]:
    _fill_if_needed(installs, logs)
    with store.opened(installs.key, installs.lifetime) as found:
        if not found:
            raise NotReused("the cache's entry has just been removed")
        if found.entry.refusal:
            raise NotReused(f"the installs cannot be cached: {found.entry.refusal}")
        yield found


def _put(installs: Installs, found: store.OpenEntry, sandbox: Sandbox) -> None:
    # The files are in memory meanwhile, so only a few trials may do this at once.
    with installs.scope.host.starting:
        if not (patch := found.patch()):
            raise NotReused("the cache's entry was damaged, and has been removed")
        sandbox.put(
            [*patch.members(), Member("/tests/test.sh", installs.opening.without_installs().encode())]
        )
        patch.finish(sandbox)
