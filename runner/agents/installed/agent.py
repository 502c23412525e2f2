"""Running any described program for one trial."""

import itertools
import os
import pkgutil
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from runner.agents import PROGRAMS
from runner.agents.installed.layer import with_program
from runner.agents.installed.metering import GRACE_SECONDS, MeteredModel, connection_of
from runner.agents.installed.program import HOME_DIR, LaunchSettings, Program
from runner.agents.installed.transcript import Transcript
from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.spec import AgentSpec
from runner.agents.trajectory import TrajectoryWriter
from runner.bundle.task import Task
from runner.bundle.templates import resolve_headers
from runner.common.errors import AgentError, InputError, RunnerError
from runner.common.logs import Log, last_lines
from runner.models.gateway.ledger import Ledger
from runner.models.gateway.server import Gateway
from runner.models.prices import has_price
from runner.sandbox.archive import Member, emptied
from runner.sandbox.network.policy import Policy
from runner.sandbox.protocol import Backend, ConnectionHandler, Exit, Image, Progress

# Each trial takes the next, since with --host-network they share one loopback. No common server uses these.
PORTS = range(28500, 29400)
# How much of a program's output is searched for MCP servers that did not start.
START_BYTES = 1 << 18
_next_port = itertools.count(os.getpid() * 101)


class InstalledAgent(Agent):
    """Runs a `Program` in the sandbox, with a gateway between it and its model."""

    def __init__(self, spec: AgentSpec) -> None:
        program: Program = pkgutil.resolve_name(PROGRAMS[spec.name])
        self._program, self._spec = program, spec
        self._model_name = _model_name(program, spec)
        self._options = _options(program, spec)
        self.version = self._options.pop("version", program.version)
        self._connection = connection_of(program.provider, spec)
        if spec.max_trial_cost is not None and not self.has_price():
            raise InputError(f"--max-trial-cost needs the price of {spec.model}. Give it with --price.")
        self._gateway = Gateway(program.api, self._connection, self._model_name, program.subagent_names)
        self._model = MeteredModel(spec, self._gateway)
        self._port = PORTS[next(_next_port) % len(PORTS)]
        # That of the previous step.
        self._trajectory: TrajectoryWriter | None = None

    def check(self, task: Task) -> None:
        for server in task.environment.mcp_servers:
            if server.transport not in self._program.mcp_transports:
                raise InputError(
                    f"{task.path / 'task.toml'}: the MCP server {server.name!r} uses {server.transport}, "
                    f"but {self._program.name} speaks only {' and '.join(self._program.mcp_transports)}. "
                    "Change its transport, or use another agent."
                )

    def fingerprint(self) -> str:
        return self.version

    def has_price(self) -> bool:
        return has_price(self._spec.model, self._spec.price)

    def secrets(self) -> Sequence[str]:
        return self._connection.secrets

    def install(self, backend: Backend, image: Image, progress: Progress) -> Image:
        return with_program(backend, image, self._program, self.version, progress)

    def ports(self) -> Mapping[int, ConnectionHandler]:
        return {self._port: self._gateway.handle}

    def run(self, assignment: Assignment) -> Outcome:
        settings = self._launch_settings(assignment)
        if self._trajectory and settings.resume:
            trajectory = self._trajectory.continued(assignment.logs)
        else:
            trajectory = TrajectoryWriter(
                assignment.logs,
                name=self._program.name,
                version=self.version,
                model=self._spec.model,
                secrets=assignment.secrets,
            )
        self._trajectory = trajectory
        transcript = Transcript(trajectory, self._program.spawn_tools, resumed=settings.resume)
        return trajectory.finish_with(lambda: self._step(assignment, settings, transcript), assignment.cancel)

    def _step(self, assignment: Assignment, settings: LaunchSettings, transcript: Transcript) -> Outcome:
        log_path = assignment.logs / f"{self._program.name}.txt"
        with (
            Log(log_path, assignment.secrets) as log,
            self._model.step(assignment, transcript, web=settings.web) as ledger,
        ):
            ended = self._launch(assignment, settings, ledger, log)
        assignment.cancel.check()
        return self._model.outcome(assignment, ended, last_lines(log_path))

    def _launch_settings(self, assignment: Assignment) -> LaunchSettings:
        environment = assignment.task.environment
        servers = [
            server.model_copy(update={"headers": resolve_headers(server.headers, assignment.host_variables)})
            for server in environment.mcp_servers
        ]
        network = assignment.step.agent.network
        # Where the task lists 127.0.0.1, that address goes to the relay and means the host.
        own_hosts = Policy.of(network.mode, network.allowed_hosts).own_hosts()
        address = "127.0.0.1" if "127.0.0.1" in own_hosts else "0.0.0.0"
        return LaunchSettings(
            prompt=assignment.step.prompt,
            model=self._model_name,
            gateway_url=f"http://{address}:{self._port}",
            token=self._gateway.token,
            options=self._options,
            mcp_servers=servers,
            variables=sorted({*environment.env, *assignment.env}),
            # The provider's web tools know nothing of an allowlist.
            web=assignment.online and network.mode == "public",
            resume=self._spec.resume_trajectory and self._trajectory is not None,
        )

    def _launch(self, assignment: Assignment, settings: LaunchSettings, ledger: Ledger, log: Log) -> Exit:
        launch = self._program.launch(settings)
        # A new conversation starts with none of the last one's memory.
        home = [] if settings.resume else [emptied(HOME_DIR, 0o777)]
        files = [Member(f"{HOME_DIR}/{name}", text.encode(), 0o644) for name, text in launch.files.items()]
        assignment.sandbox.put([*home, *files])
        argv = launch.argv
        if skills := assignment.task.environment.skills_dir:
            script = f'mkdir -p {HOME_DIR}/skills && cp -RL "$0"/. {HOME_DIR}/skills; exec "$@"'
            argv = ["sh", "-c", script, skills, *argv]
        output = self._watching_start(ledger, log)
        with _ending_when_over(assignment, ledger):
            return assignment.run(argv, env=launch.env, stdin=launch.stdin.encode(), output=output)

    def _watching_start(self, ledger: Ledger, log: Log) -> Callable[[bytes], None]:
        """A writer for the log that also ends the trial if the task's MCP servers did not start."""
        # In a later step the agent itself may have broken a server.
        blameless = ledger.first_answered is None
        start: bytes | None = b""

        def write(chunk: bytes) -> None:
            nonlocal start
            log.write(chunk)
            if start is None:
                return
            failed = self._program.failed_servers(start + chunk)
            start = start + chunk if failed is None and len(start) < START_BYTES else None
            if failed:
                cause = f"The MCP server {', '.join(failed)} did not start. Check it in task.toml."
                ledger.note(cause)
                if blameless:
                    ledger.abort(AgentError(cause))

        return write


@contextmanager
def _ending_when_over(assignment: Assignment, ledger: Ledger) -> Iterator[None]:
    """Kill the program at a limit, an error or a cancellation, if it does not leave by itself."""
    left = threading.Event()

    def watch() -> None:
        ledger.over.wait()
        pause = GRACE_SECONDS if ledger.limit and not ledger.error else 0
        # Repeated, in case the first kill comes before the program has started.
        while not left.wait(pause):
            pause = 1
            with suppress(RunnerError):
                assignment.sandbox.kill_agent()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with assignment.cancel.calling(ledger.over.set):
            yield
    finally:
        left.set()
        ledger.over.set()
        watcher.join()


def _model_name(program: Program, spec: AgentSpec) -> str:
    provider, _, name = (spec.model or "").partition("/")
    if provider != program.provider or not name:
        raise InputError(
            f"{program.name} needs -m {program.provider}/NAME. For another server that speaks "
            f"{program.api.path}, keep that prefix and add --base-url."
        )
    return name


def _options(program: Program, spec: AgentSpec) -> dict[str, str]:
    known = ("version", *program.options)
    if unknown := [name for name in spec.options if name not in known]:
        raise InputError(f"{program.name} has no option {unknown[0]!r}. --ak takes: {', '.join(known)}.")
    options = {
        name: ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in spec.options.items()
    }
    # A tag such as `latest` would let one job mix versions.
    if not re.fullmatch(r"\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?", options.get("version", program.version)):
        raise InputError(
            f"--ak version={options['version']} is not exact. Give one such as {program.version}."
        )
    return options
