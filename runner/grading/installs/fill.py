"""A fill: running the opening of a test.sh on the clean image, and keeping what it writes."""

import functools
import hashlib
import json
import posixpath
import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from runner.bundle.task import Environment, Network, Step, VerifierMode
from runner.bundle.templates import resolve_env
from runner.common.errors import RunnerError
from runner.common.limits import MIB
from runner.environment.changes import ChangeSet
from runner.environment.fetch import small_file
from runner.environment.scope import Scope, how_it_ended, log_folders
from runner.grading.grading import read_output
from runner.grading.installs import store
from runner.grading.installs.footprint import SYSTEM, Footprint
from runner.grading.installs.opening import Opening
from runner.grading.installs.probe import PROBE_FILE, probe_of, read_probes
from runner.grading.outage import find_signs
from runner.grading.test_scripts import TestScripts
from runner.records.changes import FileChange
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Command, Image, Sandbox

LOG = "install-cache.log"
_SCRIPT = "/logs/verifier/fill.sh"
# An installer may go on without an index that it cannot reach, and exit with 0.
_WENT_ON = re.compile(r"^.*(Retrying \(|^Err:|Some index files failed|Could not fetch URL).*", re.MULTILINE)
_UV_CACHE = "/.cache/uv/"
_NOT_KEPT = re.compile(r"/logs/|.*/\.cache/pip(/|$)")


class FillFailed(RunnerError):
    """The installs did not work this time, and nothing was kept."""


@dataclass(frozen=True)
class Installs:
    """The opening of one step's tests, and the place where it runs."""

    scope: Scope
    step: Step
    mode: VerifierMode
    # The image before any trial has changed it.
    image: Image
    opening: Opening

    @property
    def environment(self) -> Environment:
        separate = self.step.verifier.separate
        return separate.environment if self.mode == "separate" else self.scope.task.environment

    @property
    def rules(self) -> Network:
        verifier = self.step.verifier
        return verifier.separate.network if self.mode == "separate" else verifier.network

    @property
    def lifetime(self) -> float:
        return store.PINNED_SECONDS if self.opening.pinned else store.UNPINNED_SECONDS

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        return resolve_env(given, self.scope.host_variables)

    @functools.cached_property
    def key(self) -> str:
        """A hash of all that a fill is given. Tasks that agree in it share an entry."""
        scope, verifier, image = self.scope, self.step.verifier, self.image
        workdir, user = self.environment.workdir or image.workdir, verifier.user or image.user
        parts = [
            [scope.backend.name, scope.backend.abilities.second_user],
            [image.id, dict(image.env), workdir, user],
            [self.opening.shell, self.opening.needs_uv_cache],
            [(one.text, one.files) for one in self.opening.statements],
            [self._variables(self.environment.env), self._variables(verifier.env)],
            [self.rules.mode, sorted(self.rules.allowed_hosts), scope.settings.host_network],
            repr(scope.settings.resources(self.environment)),
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]

    def fill(self, logs: Path) -> None:
        """Store an entry, or raise FillFailed. No test runs, and the container holds nothing of a trial."""
        scope, verifier = self.scope, self.step.verifier
        # Whether there is a relay depends on every phase that the tests' network serves.
        others = [] if self.mode == "separate" else scope.task.steps
        phases = [phase.network for step in others for phase in (step.agent, step.verifier)]
        network = scope.network(self.rules, [self.environment.network, *phases])
        given = [item for one in self.opening.statements for item in one.files.items()]
        files = [
            *network.files,
            *log_folders(),
            *(Member(path, text.encode(), 0o644) for path, text in given),
            Member(_SCRIPT, self._script().encode()),
        ]
        sandbox = scope.start(scope.sandbox_spec(self.environment, self.image, network), files)
        try:
            with closing(ChangeSet()) as before, closing(ChangeSet()) as after:
                before.read(sandbox)
                timeout, env = scope.settings.scaled(verifier.timeout), self._variables(verifier.env)
                command = Command([self.opening.shell, _SCRIPT], user=verifier.user, env=env, timeout=timeout)
                (logs / LOG).unlink(missing_ok=True)
                ended = scope.run(sandbox, command, logs / LOG)
                _check_for_outage(logs, [failure.message for failure in network.take_failures()])
                if ended.code or ended.timed_out or ended.out_of_memory:
                    raise FillFailed(f"an install {how_it_ended(ended, timeout)}")
                after.read(sandbox)
                self._save(sandbox, before, after)
        finally:
            sandbox.end()
            network.close()

    def _script(self) -> str:
        lines = []
        for one in self.opening.statements:
            lines += [probe_of(one)] if one.tool or one.paths else []
            lines.append(f"{{ {one.text}\n}} || exit")
        return "\n".join([*lines, ""])

    def _save(self, sandbox: Sandbox, before: ChangeSet, after: ChangeSet) -> None:
        probes = small_file(sandbox, PROBE_FILE) or b""
        probed = read_probes(probes.decode(errors="surrogateescape"))
        writes = _writes(before, after)
        installed = [one for one in writes if _UV_CACHE not in one.path]
        if not (self.opening.needs_uv_cache or any(_UV_CACHE in one.link for one in installed)):
            writes = installed
        if not 0 < len(probes) < MIB:
            refusal = "their surroundings could not be read"
        elif probed.unsafe:
            refusal = f"{probed.unsafe} may lead them to any file"
        elif sandbox.busy() or sandbox.unsaved() or any(one.type == "special" for one in writes):
            refusal = "they leave more than files, such as a process"
        elif not after.complete or sum(one.size for one in writes) > store.ENTRY_BYTES:
            refusal = "they write too much to keep"
        elif any(one.type == "file" and not one.sha256 for one in writes):
            refusal = "a file that they write could not be read"
        else:
            footprint = Footprint(sorted({*SYSTEM, *probed.reads}), sorted(probed.import_folders), writes)
            contents = (chunk for one in writes if one.type == "file" for chunk in after.chunks(one))
            store.save(self.key, store.Entry(time.time(), footprint), contents)
            return
        store.save(self.key, store.Entry(time.time(), refusal=refusal))


def _check_for_outage(logs: Path, relay_failures: list[str]) -> None:
    output = read_output(logs, [LOG])
    if signs := find_signs(output, relay_failures, TestScripts(""), ""):
        raise FillFailed(signs[0].line)
    if went_on := _WENT_ON.search(output):
        raise FillFailed(went_on[0][:300])


def _writes(before: ChangeSet, after: ChangeSet) -> list[FileChange]:
    """The changes to keep, with parents first, and none inside what is no longer a folder."""
    kept, gone = [], set[str]()
    for change in after.since(before):
        if change.type != "folder":
            gone.add(change.path)
        if posixpath.dirname(change.path) in gone:
            gone.add(change.path)
        elif not _NOT_KEPT.match(change.path):
            kept.append(change)
    return kept
