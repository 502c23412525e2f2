"""Running a step's tests on some work: where they run in each mode, and what they are given."""

import functools
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.bundle.contents import list_files
from runner.bundle.table import ROW_FILE
from runner.bundle.task import Step
from runner.bundle.templates import resolve_env
from runner.common.errors import TaskFailure
from runner.common.logs import last_lines
from runner.environment.fetch import CopyLimit, fetch, small_file
from runner.environment.images import compose_of
from runner.environment.network import HOSTS, NetworkAccess
from runner.environment.scope import Scope, folder_contents, how_it_ended, is_wrecked, libraries, log_folders
from runner.environment.seed_cache import SeedData
from runner.environment.seeds import delivery
from runner.grading.artifacts import Collected
from runner.grading.grading import OUTPUT, SUMMARY, Grading, read_output
from runner.grading.rewards import REWARD_FILES, Verdict, read_verdict
from runner.grading.scoring import tests_credit
from runner.grading.work import Work
from runner.records.trial import InstallCacheUse
from runner.sandbox.archive import Member, bundle_files, emptied, host_file, script, script_argv
from runner.sandbox.protocol import Command, Image, Sandbox, SandboxWrecked

TEST = "/tests/test.sh"
# The agent's final reply, which tests find in every mode.
REPLY = "reply.txt"
HISTORY_STEPS_PER_LAYER = 3
WATCH_SECONDS = 0.25


@dataclass
class Verifier:
    scope: Scope
    seed: SeedData
    # The agent's working directory.
    workdir: str
    # The image's user.
    default_user: str
    # What was collected at each step that is over.
    history: dict[str, Collected] = field(default_factory=dict)
    # For a verifier's image, a snapshot of it with the first so many steps' history.
    _with_history: dict[str, tuple[Image, int]] = field(default_factory=dict, init=False)

    def run(self, work: Work, folder: Path) -> Grading:
        """Run the tests, and keep their logs in `folder`. A failure of theirs is returned, not raised."""
        if work.step.only_judged:
            return Grading(folder, Verdict({}))
        grading = Grading(folder)
        try:
            with self.ready(work, folder) as (sandbox, command, network):
                install_cache = self._reuse_installs(work, sandbox, network)
                network.take_failures()
                began, log = time.monotonic(), folder / OUTPUT
                ended = self.scope.run(sandbox, command, log)
                seconds, ending = time.monotonic() - began, how_it_ended(ended, command.timeout or 0)
                logs = fetch(
                    sandbox, "/logs/verifier", lambda name: folder / name if name else None, CopyLimit()
                )
                output = read_output(folder, list(logs.owners))
                grading = Grading(
                    folder,
                    exit_code=ended.code,
                    seconds=seconds,
                    owners=logs.owners,
                    relay_failures=[failure.message for failure in network.take_failures()],
                    output=output,
                    has_summary=bool(SUMMARY.search(output)),
                    install_cache=install_cache,
                )
                # Either way the tests did not finish, so a reward that is there says nothing of the agent.
                if ended.timed_out or (ended.out_of_memory and ended.code == 137):
                    kind = "VerifierTimeoutError" if ended.timed_out else "VerifierOutOfMemoryError"
                    raise TaskFailure(kind, f"The verifier {ending}.", last_lines(log))
                grading = self.read(work.step, grading, not_files=logs.dropped)
                if isinstance(failure := grading.failure, TaskFailure):
                    if ended.code in (126, 127) and is_wrecked(sandbox):
                        raise SandboxWrecked(f"No command can start any more: {last_lines(log)}")
                    raise TaskFailure(failure.kind, f"{failure} test.sh {ending}.", last_lines(log))
                if ended.out_of_memory and grading.verdict:
                    grading.verdict.notes.append(
                        "A process was killed for lack of memory while the tests ran."
                    )
                if grading.credit > 0 and sandbox.busy():
                    grading = replace(grading, rewritten=self._rewritten(sandbox, logs.owners))
        except (TaskFailure, SandboxWrecked) as error:
            self.scope.cancel.check()
            return replace(grading, verdict=None, credit=0, failure=error)
        return grading

    def _reuse_installs(self, work: Work, sandbox: Sandbox, network: NetworkAccess) -> InstallCacheUse | None:
        scope = self.scope
        if not (scope.settings.install_cache and _may_install(work.step.tests, scope.task.digest)):
            return None
        from runner.grading.installs.cache import reuse

        return reuse(scope, work, sandbox, network)

    def read(
        self, step: Step, grading: Grading, not_files: Collection[str] = (), ignoring: Collection[str] = ()
    ) -> Grading:
        """The grading with the verdict that its reward files give, or the failure to read one."""
        try:
            verdict = read_verdict(grading.folder, step.metrics, not_files, ignoring)
        except TaskFailure as failure:
            return replace(grading, verdict=None, credit=0, failure=failure)
        worth = tests_credit(verdict.rewards, step, self.scope.settings.reward_key)
        return replace(grading, verdict=verdict, credit=worth)

    def _rewritten(self, sandbox: Sandbox, present: Collection[str]) -> list[str]:
        """Set the reward files to 0, and see which of them a process that outlived the tests writes again."""
        bait = {
            name: b'{"reward": 0}' if name.endswith(".json") else b"0"
            for name in REWARD_FILES
            if name in present
        }
        sandbox.put([Member(f"/logs/verifier/{name}", content, 0o666) for name, content in bait.items()])
        self.scope.cancel.sleep(WATCH_SECONDS)
        return [
            name for name in bait if small_file(sandbox, f"/logs/verifier/{name}") not in (bait[name], None)
        ]

    @contextmanager
    def ready(self, work: Work, folder: Path) -> Iterator[tuple[Sandbox, Command, NetworkAccess]]:
        """The tests' container, the command that runs them, and the network that is open to them."""
        scope, step = self.scope, work.step
        in_image = work.mode == "separate" and step.verifier.separate.holds_tests
        if work.mode == "separate":
            rules = step.verifier.separate.network
            network = scope.network(step.verifier.separate.environment.network, [rules])
            sandbox = self._start_clean(work, network, folder)
        else:
            assert work.network
            rules, network = step.verifier.network, work.network
            sandbox = self._start_on_snapshot(work, network) if work.mode == "snapshot" else self._reuse(work)
        work.patch.finish(sandbox)
        env = {
            **network.service_env((work.sandbox or sandbox) if work.mode == "snapshot" else sandbox, rules),
            **resolve_env(step.verifier.env, scope.host_variables),
            "RUNNER_STEP": step.name,
            **({} if scope.seed is None else {"RUNNER_SEED": str(scope.seed)}),
        }
        argv = ["bash", "-c", TEST] if in_image else script_argv(_entry(step), TEST)
        timeout = scope.settings.scaled(step.verifier.timeout)
        try:
            with network.phase(rules):
                yield sandbox, Command(argv, user=step.verifier.user, env=env, timeout=timeout), network
        finally:
            if work.mode != "shared":
                sandbox.end()

    def _start_clean(self, work: Work, network: NetworkAccess, folder: Path) -> Sandbox:
        """A container from the verifier's image, to which only the outputs cross."""
        scope, step, place = self.scope, work.step, work.step.verifier.separate
        environment, image = place.environment, scope.image_of(place.environment)
        reply = scope.folder_of(step) / "agent" / REPLY
        start, history = (image, self._history()) if environment.compose else self._image_with_history(image)
        ours = ("/tests/", "/history/") if len(scope.task.steps) > 1 else "/tests/"
        files = [
            *network.files,
            *folder_contents(environment.workdir_files, environment.workdir or image.workdir),
            *self.inputs(step),
            *(member for member in work.outputs.members() if not f"{member.path}/".startswith(ours)),
            *work.patch.members(),
            *history,
            *self._test_files(step, with_tests=not place.holds_tests),
            *([host_file(reply, f"/logs/agent/{REPLY}")] if reply.is_file() else []),
        ]
        spec = scope.sandbox_spec(environment, start, network)
        spec = replace(spec, run_entrypoint=True, compose=compose_of(environment, scope.settings))
        sandbox = scope.start(spec, files)
        is_own, log = environment != scope.task.environment, folder / "healthcheck.log"
        scope.await_image_health(sandbox, environment, image, log, required=is_own)
        if environment.healthcheck and is_own:
            scope.await_health(sandbox, environment.healthcheck, None, log)
        if place.holds_tests:
            sandbox.run(Command(["chmod", "+x", TEST], user="0", timeout=60))
        return sandbox

    def _start_on_snapshot(self, work: Work, network: NetworkAccess) -> Sandbox:
        """A container on a copy of the agent's files. Whatever still runs lives on beside it."""
        assert work.snapshot
        scope = self.scope
        spec = scope.sandbox_spec(scope.task.environment, work.snapshot, network)
        files = [*self._over_agents_files(work), *self._history()]
        if work.sandbox:
            spec = replace(spec, beside=work.sandbox, ports={})
            offline = spec.network == "none" and not scope.task.environment.compose
            if offline or not scope.backend.abilities.shares_hosts_file:
                # No snapshot holds it, and the agent may have named its server there.
                hosts = small_file(work.sandbox, HOSTS)
                files += [] if hosts is None else [Member(HOSTS, hosts, 0o644)]
        return scope.start(spec, files)

    def _reuse(self, work: Work) -> Sandbox:
        """The agent's own container."""
        assert work.sandbox
        work.sandbox.put(self._over_agents_files(work))
        return work.sandbox

    def _over_agents_files(self, work: Work) -> list[Member]:
        return [
            *work.patch.members(),
            emptied("/tests"),
            *work.image_tests,
            *self._test_files(work.step),
            *work.agent_logs,
        ]

    def inputs(self, step: Step) -> Iterator[Member]:
        """All that the agent has been given so far, as it was given."""
        steps = self.scope.task.steps
        yield from self.seed.under("root", "/")
        for one in steps[: steps.index(step) + 1]:
            yield from delivery(one, self.seed, self.workdir)

    def _image_with_history(self, image: Image) -> tuple[Image, Iterator[Member]]:
        """An image that holds most of the history, and the rest. No step then copies all before it."""
        start, held = self._with_history.get(image.id, (image, 0))
        if len(self.history) - held >= HISTORY_STEPS_PER_LAYER:
            sandbox = self.scope.start_offline(start, list(self._history(held)))
            start, held = self.scope.snapshot(sandbox, keep_running=False), len(self.history)
            self._with_history[image.id] = start, held
        return start, self._history(held)

    def _history(self, after: int = 0) -> Iterator[Member]:
        """What was collected at earlier steps, read-only, leaving out the first `after`."""
        # In the first step too, where the agent could have made one up.
        if len(self.scope.task.steps) > 1 and not after:
            yield emptied("/history")
        for name, collected in list(self.history.items())[after:]:
            yield Member(f"/history/{name}")
            for member in collected.members(f"/history/{name}"):
                yield replace(member, mode=member.mode & 0o555 if member.content else 0o755)

    def _test_files(self, step: Step, *, with_tests: bool = True) -> Iterator[Member]:
        yield from log_folders(empty=["/logs/verifier"])
        if with_tests:
            for folder in step.tests:
                yield from (one for one in bundle_files(list_files(folder), "/tests") if one.path != TEST)
            yield script(_entry(step), TEST)
        yield from libraries(self.scope.task.uses)
        if row := self.scope.task.row:
            yield Member(f"/tests/{ROW_FILE}", row.to_json(), 0o644)
        if self.scope.task.generator:
            yield Member("/tests/private")
            yield from self.seed.under("private", "/tests/private")


@functools.lru_cache(256)
def _may_install(folders: tuple[Path, ...], digest: str) -> bool:
    """`digest` is there to end the caching when the task is edited."""
    scripts = (file.read_bytes() for folder in folders if (file := folder / "test.sh").is_file())
    return any(re.search(rb"(?m)^[^#\n]*\b(install|uvx)\b", text) for text in scripts)


def _entry(step: Step) -> Path:
    for folder in reversed(step.tests):
        if (folder / "test.sh").is_file():
            return folder / "test.sh"
    cause = f"The step {step.name} has its test.sh only in the verifier's image. Grade it in separate mode."
    raise TaskFailure("AddTestsDirError", cause)
