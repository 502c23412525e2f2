"""Running any described program for one trial."""

import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from runner.agents.installed.layer import with_program
from runner.agents.installed.program import HOME_DIR, LaunchSettings, Program
from runner.agents.installed.transcript import Transcript
from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.spec import AgentSpec
from runner.agents.trajectory import TrajectoryWriter
from runner.bundle.task import Task
from runner.bundle.templates import resolve_headers
from runner.common.errors import AgentError, InputError, RunnerError
from runner.common.logs import Log, last_lines
from runner.models.failures import ContentRefused, ContextFull, as_trial_error, no_reply_in_time
from runner.models.gateway.ledger import Ledger
from runner.models.gateway.server import Gateway
from runner.models.prices import has_price
from runner.models.providers import base, find_connection
from runner.sandbox.archive import Member, emptied
from runner.sandbox.network.policy import Policy
from runner.sandbox.protocol import Backend, ConnectionHandler, Exit, Image, Progress

# Each trial takes the next, since with --host-network they share one loopback. No common server uses these.
PORTS = range(28500, 29400)
# How long a program that has reached a limit gets to leave by itself, which spares the servers it started.
GRACE_SECONDS = 10
START_BYTES = 1 << 18
_next_port = itertools.count(os.getpid() * 101)


class InstalledAgent(Agent):
    """Runs a `Program` in the sandbox, with a gateway between it and its model."""

    def __init__(self, program: Program, spec: AgentSpec) -> None:
        self._program, self._spec = program, spec
        self._model = _model_name(program, spec)
        self._options = _options(program, spec)
        self.version = self._options.pop("version", program.version)
        self._connection = connection_of(program.provider, spec)
        if spec.max_trial_cost is not None and not self.has_price():
            raise InputError(f"--max-trial-cost needs the price of {spec.model}. Give it with --price.")
        self._gateway = Gateway(program.api, self._connection, self._model, program.subagent_names)
        self._port = PORTS[next(_next_port) % len(PORTS)]
        # Both are those of the previous step.
        self._earlier: Ledger | None = None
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
        setting = self._setting(assignment)
        if self._trajectory and setting.resume:
            trajectory = self._trajectory.continued(assignment.logs)
        else:
            trajectory = TrajectoryWriter(
                assignment.logs,
                name=self._program.name,
                version=self.version,
                model=self._spec.model,
                secrets=[*assignment.secrets, *self.secrets()],
            )
        transcript = Transcript(trajectory, self._program.spawn_tools, resumed=setting.resume)
        ledger = ledger_of(self._spec, assignment, transcript, self._earlier)
        self._earlier, self._trajectory = ledger, trajectory
        return trajectory.finish_with(lambda: self._step(assignment, setting, ledger), assignment.cancel)

    def _step(self, assignment: Assignment, setting: LaunchSettings, ledger: Ledger) -> Outcome:
        log_path = assignment.logs / f"{self._program.name}.txt"
        secrets = [*assignment.secrets, *self.secrets()]
        with Log(log_path, secrets) as log, self._gateway.open(ledger, web=setting.web):
            ended = self._launch(assignment, setting, ledger, log)
        assignment.cancel.check()
        return outcome_of(self._program.name, self._gateway, ledger, assignment, ended, last_lines(log_path))

    def _setting(self, assignment: Assignment) -> LaunchSettings:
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
            model=self._model,
            gateway_url=f"http://{address}:{self._port}",
            token=self._gateway.token,
            options=self._options,
            mcp_servers=servers,
            variables=sorted({*environment.env, *assignment.env}),
            # The provider's web tools know nothing of an allowlist.
            web=assignment.online and assignment.step.agent.network.mode == "public",
            resume=self._spec.resume_trajectory and self._earlier is not None,
        )

    def _launch(self, assignment: Assignment, setting: LaunchSettings, ledger: Ledger, log: Log) -> Exit:
        launch = self._program.launch(setting)
        # A new conversation starts with none of the last one's memory.
        home = [] if setting.resume else emptied(HOME_DIR, 0o777)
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


def ledger_of(
    spec: AgentSpec, assignment: Assignment, transcript: Transcript, earlier: Ledger | None
) -> Ledger:
    """A step's ledger. `earlier` is the previous step's."""
    return Ledger(
        transcript,
        assignment.spend,
        earlier,
        model=spec.model,
        price=spec.price,
        max_turns=spec.max_turns,
        max_trial_cost=spec.max_trial_cost,
        step_seconds=assignment.seconds_left(),
    )


def outcome_of(
    name: str, gateway: Gateway, ledger: Ledger, assignment: Assignment, ended: Exit, last_output: str
) -> Outcome:
    """How the step of a program behind the gateway ended. Raises AgentError if that was not its doing."""
    if Outcome.of(ended).stop != "finished" and not (ledger.error or ledger.limit):
        # It may have given up, or run out of time, during an outage.
        gateway.confirm_outage(ledger, assignment.cancel, timed_out=ended.timed_out)
    return _judged(name, ledger, ended, last_output)


def _judged(name: str, ledger: Ledger, ended: Exit, last_output: str) -> Outcome:
    failure, notes = ledger.failure, ledger.notes
    if ledger.error:
        raise ledger.error
    if ledger.limit:
        return Outcome(ledger.limit, notes=notes)
    outcome = replace(Outcome.of(ended), notes=notes)
    refused = failure is not None and isinstance(failure.error, ContentRefused)
    if failure and ledger.first_answered is None and not refused:
        raise as_trial_error(failure.error)
    if failure and (refused or outcome.stop != "finished"):
        notes.append(f"The provider rejected the last request. {failure}")
        if refused and (ledger.first_answered is None or not ended.timed_out):
            return replace(outcome, stop="refusal")
        if isinstance(failure.error, ContextFull) and outcome.stop == "failed":
            return replace(outcome, stop="context")
    if ended.timed_out and not ledger.heard:
        raise no_reply_in_time(name)
    if ledger.first_answered is None and not ended.timed_out:
        how = "ran out of memory" if ended.out_of_memory else f"exited with code {ended.code}"
        raise AgentError(f"{name} {how} before its model had answered. Its last output:\n{last_output}")
    if outcome.stop in ("finished", "failed") and ledger.last_stop != "finished":
        return replace(outcome, stop=ledger.last_stop)
    return outcome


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


def connection_of(provider: str, spec: AgentSpec) -> base.Connection:
    wants_bearer = provider == "anthropic" and not os.environ.get("ANTHROPIC_API_KEY", "").strip()
    token = os.environ.get("ANTHROPIC_AUTH_TOKEN") if wants_bearer else None
    connection = find_connection(provider, os.environ, base_url=spec.base_url, key=token)
    return replace(connection, bearer=bool(token))
