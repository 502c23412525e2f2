"""`-a harbor:NAME`, and `-a module:Class` for a subclass of Harbor's `BaseAgent`."""

import logging
import shutil
import time
import traceback
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harbor.models.agent.context import AgentContext
from harbor.models.trial.paths import TrialPaths

from runner.agents.protocol import Agent, Assignment, Outcome, SetUp
from runner.agents.spec import AgentSpec
from runner.agents.trajectory import TrajectoryWriter
from runner.bundle.task import Network, Step, Task
from runner.bundle.templates import resolve_env
from runner.common.deadline import Deadline
from runner.common.errors import AgentError, InputError
from runner.common.files import write_atomic
from runner.common.logs import Log, last_lines
from runner.common.text import without_thinking
from runner.environment.fetch import CopyLimit, fetch
from runner.environment.scope import Scope, log_folders
from runner.integrations.harbor.definition import AgentDefinition, host_keys
from runner.integrations.harbor.event_loops import AgentCall, own_loop, shared_loop
from runner.integrations.harbor.layers import cached_layer
from runner.integrations.harbor.metering import GatewayMeter
from runner.integrations.harbor.trial_environment import Access, AccessEnded, TrialEnvironment
from runner.models.prices import has_price
from runner.records.trajectory import FILE_NAME, REPLY_FILE_NAME, parse_trajectory
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Backend, ConnectionHandler, Image, Progress, Sandbox, SandboxSpec

# In the step's `agent/`: our own record of the conversation, which nothing in the sandbox can rewrite.
RECORD_FOLDER = "runner"


class AgentSetupError(AgentError):
    """The agent's set-up failed or ran out of time."""


class HarborAgent(Agent):
    version = "unknown"

    def __init__(self, spec: AgentSpec) -> None:
        self._spec, self._definition = spec, AgentDefinition(spec)
        self._meter = self._definition.meter
        self._options_tried = self._in_layer = False
        # Where its set-up left processes that it may need, such as a terminal, and whether they are gone.
        self._processes_in: Sandbox | None = None
        self._was_killed = False

    def check(self, task: Task) -> None:
        self._definition.check(task)
        if not self._options_tried:
            self._definition.try_options()
            self._options_tried = True

    def fingerprint(self) -> str:
        return self._definition.fingerprint()

    def has_price(self) -> bool:
        # An agent on the host with no gateway may report a cost of its own, as a user's class does.
        reports_cost = not (isinstance(self._meter, GatewayMeter) or self._definition.is_installed)
        return reports_cost or has_price(self._spec.model, self._spec.price)

    def secrets(self) -> Sequence[str]:
        return [*self._meter.secrets, *host_keys().values()]

    def attach(self, scope: Scope) -> None:
        self._scope, self._ports = scope, self._meter.listen(scope)
        self._loop = (
            shared_loop() if self._definition.is_harbors_own else scope.enter_context(closing(own_loop()))
        )
        self._logger = logging.getLogger(f"{__name__}.{uuid.uuid4().hex}")
        self._logger.propagate = False
        self._logger.addHandler(handler := _TrialLog(scope.log))
        scope.callback(self._logger.removeHandler, handler)
        agreed = set(scope.host_variables.values())
        keys = {} if self._spec.allow_key_in_sandbox else host_keys()
        withheld = {name: value for name, value in keys.items() if value not in agreed}
        self._environment = TrialEnvironment(scope, withheld)

    def ports(self) -> Mapping[int, ConnectionHandler]:
        return self._ports

    def install(self, backend: Backend, image: Image, progress: Progress) -> Image:
        """Only Harbor's own agents are known to keep what they install apart from what a trial needs."""
        definition, task = self._definition, self._scope.task
        installs = definition.is_installed and not self._spec.options.get("skip_install")
        known = definition.is_harbors_own and (installs or definition.cls.name() == "terminus-2")
        if not known or self._spec.allow_key_in_sandbox or image.volumes or task.environment.compose:
            return image
        env = resolve_env(task.environment.env, self._scope.host_variables)
        user, workdir = task.steps[0].agent.user, task.environment.workdir
        what = self._spec.model_dump_json(include={"name", "model", "options"})
        key = (image.id, what, user, workdir, tuple(env.items()))
        layer = cached_layer(
            backend, key, lambda: self._build_layer(image, env, progress), self._scope.cancel
        )
        self._in_layer = installs and layer is not None
        return layer or image

    def _build_layer(self, image: Image, env: Mapping[str, str], progress: Progress) -> Image | None:
        scope, step, installed = self._scope, self._scope.task.steps[0], self._definition.is_installed
        progress(f"Installing {self._spec.name}")
        network, agent = scope.network(Network("public"), ()), self._make()
        spec = SandboxSpec(
            image, network.network, workdir=scope.task.environment.workdir, ports=network.ports
        )
        sandbox = scope.start(spec, [*network.files, *log_folders(), Member("/installed-agent")])
        (agent.logs_dir / "setup").mkdir(exist_ok=True)
        try:
            self._set_up(
                agent, agent.install if installed else agent.setup, sandbox, {**network.env(), **env}, step
            )
            if installed and sandbox.busy():
                return None
            sandbox.kill_agent()
            sandbox.put(log_folders(empty=["/logs/agent"]))
            return sandbox.snapshot(keep_running=False)
        finally:
            sandbox.end()

    def _make(self, **options: Any) -> Any:
        scope = self._scope
        logs = scope.folder_of(scope.task.steps[0]) / "agent"
        agent = self._definition.make(scope.task, logs, scope.host_variables, self._logger, **options)
        agent.session_id, agent.context_id = f"{scope.folder.name}__agent", uuid.uuid4()
        return agent

    def online_set_up(self) -> SetUp:
        def set_up(sandbox: Sandbox, env: Mapping[str, str]) -> None:
            agent = self._agent = self._make(skip_install=True) if self._in_layer else self._make()
            self._set_up(agent, agent.setup, sandbox, env, self._scope.task.steps[0])
            self.version = agent.version() or self.version
            if not self._definition.is_installed and sandbox.busy():
                self._processes_in = sandbox

        return set_up

    def _set_up(
        self,
        agent: Any,
        work: Callable[[TrialEnvironment], Awaitable[None]],
        sandbox: Sandbox,
        env: Mapping[str, str],
        step: Step,
    ) -> None:
        scope, environment = self._scope, self._environment
        seconds = scope.settings.scaled(agent.DEFAULT_SETUP_TIMEOUT_SEC)
        logs = scope.folder_of(step) / "agent"
        deadline = Deadline(time.monotonic() + seconds, scope.cancel)
        acted = environment.was_used
        with environment.open(Access(sandbox, env, step.agent.user, deadline, logs / "setup.txt")):
            call = self._start(agent, lambda: work(environment))
            ended = call.wait(deadline)
        call.cancel()
        environment.was_used = acted
        scope.cancel.check()
        if environment.fault:
            raise environment.fault
        if not ended or deadline.seconds_left == 0:
            cause = f"was ended at its limit of {seconds:g} s, which --timeout-multiplier raises"
        elif error := call.error:
            self._save_traceback(error, logs)
            cause = f"raised {repr(error)[:500]}"
        else:
            return
        raise AgentSetupError(
            f"The set-up of {self._spec.name} {cause}. The end of agent/setup.txt:\n"
            f"{last_lines(logs / 'setup.txt')}"
        )

    def _start(self, agent: Any, work: Callable[[], Awaitable[None]]) -> AgentCall:
        async def with_its_variables() -> None:
            with self._environment.scoped_exec_env(agent.extra_env):
                await work()

        return self._loop.start(with_its_variables)

    def run(self, assignment: Assignment) -> Outcome:
        agent, logs = self._agent, assignment.logs
        agent.logs_dir, self._environment.trial_paths = logs, TrialPaths(logs.parent)
        if self._processes_in and (self._was_killed or self._processes_in is not assignment.sandbox):
            # With no more network than the step has, since the agent's own files may run now.
            self._set_up(agent, agent.setup, assignment.sandbox, assignment.env, assignment.step)
            self._processes_in, self._was_killed = assignment.sandbox, False
        (logs / RECORD_FOLDER).mkdir(exist_ok=True)
        record = TrajectoryWriter(
            logs / RECORD_FOLDER,
            name=self._spec.name,
            version=self.version,
            model=self._spec.model,
            secrets=assignment.secrets,
        )
        try:
            return record.finish_with(lambda: self._step(assignment, record), assignment.cancel)
        finally:
            _complete_logs(logs)

    def _step(self, assignment: Assignment, record: TrajectoryWriter) -> Outcome:
        environment, meter, context = self._environment, self._meter, AgentContext()
        deadline = Deadline(assignment.deadline, assignment.cancel)
        access = Access(
            assignment.sandbox,
            assignment.env,
            assignment.step.agent.user,
            deadline,
            assignment.logs / "commands.txt",
            lambda: not meter.is_over(),
        )
        with meter.step(assignment, record, context), environment.open(access):
            call = self._start(self._agent, lambda: self._work(assignment, context))
            ended = self._wait(call, deadline)
            timed_out = deadline.seconds_left == 0 and (not ended or call.error is not None)
        try:
            if timed_out or (not ended and self._definition.is_installed):
                self._was_killed = True
                assignment.sandbox.kill_agent()
        finally:
            call.cancel()
            meter.settle()
        assignment.cancel.check()
        if environment.fault:
            raise environment.fault
        error = call.error if ended else AccessEnded()
        notes = self._read_logs(assignment, context)
        if error and not (timed_out or isinstance(error, AccessEnded)):
            self._save_traceback(error, assignment.logs)
            notes.append(f"It raised {type(error).__name__}. See agent/traceback.txt.")
        outcome = meter.outcome(assignment, error, timed_out=timed_out, acted=environment.was_used)
        return replace(outcome, notes=[*outcome.notes, *notes])

    async def _work(self, assignment: Assignment, context: Any) -> None:
        agent = self._agent
        if agent.capabilities.native_web_tools:
            await agent.set_web_tools_disabled(
                assignment.step.agent.network.mode != "public", self._environment
            )
        run = agent.resume if self._spec.resume_trajectory and not assignment.is_first_step else agent.run
        await run(instruction=assignment.step.prompt, environment=self._environment, context=context)

    def _wait(self, call: AgentCall, deadline: Deadline) -> bool:
        """Whether the call ended by itself, before the deadline, a limit or a cancellation."""
        meter = self._meter
        if not isinstance(meter, GatewayMeter):
            return call.wait(deadline)
        if call.wait(deadline, meter.is_over):
            return True
        grace_ends = time.monotonic() + meter.grace
        return call.wait(deadline, lambda: time.monotonic() > grace_ends)

    def _read_logs(self, assignment: Assignment, context: Any) -> list[str]:
        """Let the agent make its trajectory and counts from what it wrote in the sandbox. Returns notes."""
        fetch(assignment.sandbox, "/logs/agent", lambda name: assignment.logs / name, CopyLimit())
        try:
            if context.is_empty():
                self._agent.populate_context_post_run(context)
        except Exception as error:
            return [f"{self._spec.name} could not read its own logs: {repr(error)[:500]}"]
        self._meter.settle()
        return []

    def _save_traceback(self, error: BaseException, logs: Path) -> None:
        with Log(logs / "traceback.txt", self._scope.secrets) as log:
            log.write("".join(traceback.format_exception(error)).encode(errors="replace"))


def _complete_logs(logs: Path) -> None:
    """Use our record where the agent left no readable trajectory, and save the final reply for verifiers."""
    for path in (logs / FILE_NAME, logs / RECORD_FOLDER / FILE_NAME):
        with suppress(OSError, InputError):
            steps = parse_trajectory(path.read_bytes(), FILE_NAME).steps
            if path.parent != logs:
                shutil.copyfile(path, logs / FILE_NAME)
            if replies := [step.text for step in steps if step.source == "agent" and not step.tool_calls]:
                write_atomic(logs / REPLY_FILE_NAME, without_thinking(replies[-1]))
            return


class _TrialLog(logging.Handler):
    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__(logging.INFO)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log(record.getMessage())
