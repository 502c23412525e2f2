"""The verifier's side of a trial: where the tests run in each mode, and what they are given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.bundle.contents import list_files
from runner.bundle.task import Step
from runner.bundle.templates import resolve_env
from runner.common import limits
from runner.common.errors import TaskFailure
from runner.common.logs import last_lines
from runner.grading.rewards import Verdict, read_verdict
from runner.sandbox.archive import Member, bundle_files, emptied, script, script_argv
from runner.sandbox.protocol import Command, Sandbox, SandboxWrecked
from runner.trial.artifacts import Collected
from runner.trial.fetch import Budget, fetch, members
from runner.trial.images import compose_of
from runner.trial.scope import Scope, folder_contents, how_it_ended, is_wrecked, libraries, log_folders
from runner.trial.seed_cache import SeedData
from runner.trial.seeds import delivery
from runner.trial.workspace import HOSTS, Workspace

TEST = "/tests/test.sh"

# Called with the verifier's container, ready, and the command that is about to run in it.
BeforeTests = Callable[[Step, Sandbox, Command], None]


@dataclass
class Verifier:
    scope: Scope
    seed: SeedData
    # The agent's working directory.
    workdir: str
    before_tests: BeforeTests | None = None
    # What was collected at each step that is over.
    history: dict[str, Collected] = field(default_factory=dict)
    # Where the tests ran last. If they failed, it is still there.
    sandbox: Sandbox | None = None

    def separate(self, step: Step, outputs: Collected, folder: Path) -> Verdict:
        """In a clean container, to which only `outputs` cross."""
        scope, place = self.scope, step.verifier.separate
        environment, image = place.environment, scope.image_of(place.environment)
        wiring = scope.wiring(environment.network, [place.network])
        files = [
            *wiring.files,
            *folder_contents(environment.workdir_files, environment.workdir or image.workdir),
            *self._inputs(step),
            *(member for member in outputs.members() if not f"{member.path}/".startswith("/tests/")),
            *self._history(),
            *self._kit(step, tests=not place.holds_tests),
        ]
        spec = scope.sandbox_spec(environment, image, wiring)
        spec = replace(spec, run_entrypoint=True, compose=compose_of(environment, scope.settings))
        sandbox = scope.start(spec, files)
        if environment.healthcheck and environment != scope.task.environment:
            scope.await_health(sandbox, environment.healthcheck, None, folder / "healthcheck.log")
        if place.holds_tests:
            sandbox.run(Command(["chmod", "+x", TEST], user="0", timeout=60))
        env = wiring.env(sandbox.services) if sandbox.services else {}
        with wiring.phase(place.network):
            verdict = self._test(step, sandbox, env, folder, in_image=place.holds_tests)
        sandbox.end()
        return verdict

    def snapshot(self, step: Step, workspace: Workspace, folder: Path) -> Verdict:
        """In a new container on a copy of the agent's files. Whatever still runs lives on beside it."""
        scope = self.scope
        spec = scope.sandbox_spec(scope.task.environment, workspace.copy_for_tests(), workspace.wiring)
        files = [*self._over_agents_files(step, workspace), *self._history()]
        if workspace.running:
            spec = replace(spec, beside=workspace.sandbox, ports={})
            # A network that the engine provides comes with its /etc/hosts, which is then shared already.
            offline = spec.network == "none" and not scope.task.environment.compose
            if offline or scope.backend.name == "native":
                files += _host_names(workspace.sandbox)
        sandbox = scope.start(spec, files)
        with workspace.wiring.phase(step.verifier.network):
            verdict = self._test(step, sandbox, workspace.env, folder)
        sandbox.end()
        return verdict

    def shared(self, step: Step, workspace: Workspace, folder: Path) -> Verdict:
        """In the agent's own container."""
        workspace.sandbox.put(self._over_agents_files(step, workspace))
        with workspace.wiring.phase(step.verifier.network):
            return self._test(step, workspace.sandbox, workspace.env, folder)

    def _over_agents_files(self, step: Step, workspace: Workspace) -> list[Member]:
        return [*emptied("/tests"), *workspace.image_tests, *self._kit(step), *workspace.host_logs]

    def _inputs(self, step: Step) -> Iterator[Member]:
        """All that the agent has been given so far, as it was given."""
        steps = self.scope.task.steps
        yield from self.seed.under("root", "/")
        for one in steps[: steps.index(step) + 1]:
            yield from delivery(one, self.seed, self.workdir)

    def _history(self) -> Iterator[Member]:
        # In the first step too, where the agent could have made one up.
        if len(self.scope.task.steps) > 1:
            yield from emptied("/history")
        for name, collected in self.history.items():
            yield Member(f"/history/{name}")
            for member in collected.members(f"/history/{name}"):
                yield (
                    replace(member, mode=member.mode & 0o555)
                    if member.content
                    else replace(member, mode=0o755)
                )

    def _kit(self, step: Step, *, tests: bool = True) -> Iterator[Member]:
        yield from log_folders(empty=["/logs/verifier"])
        if tests:
            for folder in step.tests:
                yield from (one for one in bundle_files(list_files(folder), "/tests") if one.path != TEST)
            yield script(_entry(step), TEST)
        yield from libraries(self.scope.task.uses)
        if self.scope.task.generator:
            yield Member("/tests/private")
            yield from self.seed.under("private", "/tests/private")

    def _test(
        self, step: Step, sandbox: Sandbox, env: Mapping[str, str], folder: Path, *, in_image: bool = False
    ) -> Verdict:
        scope, log, self.sandbox = self.scope, folder / "test-stdout.txt", sandbox
        timeout = scope.settings.scaled(step.verifier.timeout)
        env = {**env, **resolve_env(step.verifier.env, scope.host_variables), "RUNNER_STEP": step.name}
        if scope.spec.seed is not None:
            env["RUNNER_SEED"] = str(scope.spec.seed)
        argv = ["bash", "-c", TEST] if in_image else script_argv(_entry(step), TEST)
        command = Command(argv, user=step.verifier.user, env=env, timeout=timeout)
        if self.before_tests:
            self.before_tests(step, sandbox, command)
        ended = scope.run(sandbox, command, log)
        fetched = fetch(sandbox, "/logs/verifier", lambda name: folder / name if name else None, Budget())
        # Either way the tests did not finish, so a reward that is there says nothing of the agent.
        if ended.timed_out or (ended.out_of_memory and ended.code == 137):
            kind = "VerifierTimeoutError" if ended.timed_out else "VerifierOutOfMemoryError"
            raise TaskFailure(kind, f"The verifier {how_it_ended(ended, timeout)}.", last_lines(log))
        try:
            verdict = read_verdict(folder, step.metrics, fetched.dropped)
        except TaskFailure as failure:
            if ended.code in (126, 127) and is_wrecked(sandbox):
                raise SandboxWrecked(f"No command can start any more: {last_lines(log)}") from None
            cause = f"{failure} test.sh {how_it_ended(ended, timeout)}."
            raise TaskFailure(failure.kind, cause, last_lines(log)) from None
        if ended.out_of_memory:
            verdict.notes.append("A process was killed for lack of memory while the tests ran.")
        return verdict


def _host_names(sandbox: Sandbox) -> list[Member]:
    """No snapshot holds /etc/hosts, where the agent may have named its server."""
    with suppress(FileNotFoundError), sandbox.get(HOSTS) as stream:
        for name, info, archive in members(stream):
            if not name and info.isreg() and (file := archive.extractfile(info)):
                return [Member(HOSTS, file.read(limits.MIB), 0o644)]
    return []


def _entry(step: Step) -> Path:
    for folder in reversed(step.tests):
        if (folder / "test.sh").is_file():
            return folder / "test.sh"
    cause = f"The step {step.name} has its test.sh only in the verifier's image. Grade it in separate mode."
    raise TaskFailure("AddTestsDirError", cause)
