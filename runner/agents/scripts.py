"""Agents that are a script: the oracle, a trap, any `solve.sh`, and the one that does nothing."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.spec import AgentSpec
from runner.bundle.contents import digest_of, list_files, script_fault
from runner.bundle.table import ROW_FILE
from runner.bundle.task import Step, Task
from runner.bundle.templates import resolve_env
from runner.common.errors import InputError
from runner.common.logs import Log
from runner.records.trial import SCRIPT_COPY
from runner.sandbox.archive import Member, bundle_files, emptied, script, script_argv

SOLVE = "/solution/solve.sh"
INSTRUCTION = "/solution/.instruction.md"


class Nop(Agent):
    def run(self, assignment: Assignment) -> Outcome:
        return Outcome()


class Script(Agent):
    log_name = "script.txt"

    @abstractmethod
    def source(self, task: Task, step: Step) -> Path:
        """A script, or a folder with a `solve.sh`."""

    def libraries(self, task: Task) -> Mapping[str, Path]:
        return {}

    def variables(self, assignment: Assignment) -> Mapping[str, str]:
        return {}

    def entry(self, task: Task, step: Step) -> Path:
        source = self.source(task, step)
        return source / "solve.sh" if source.is_dir() else source

    def check(self, task: Task) -> None:
        for step in task.steps:
            entry = self.entry(task, step)
            if not entry.is_file():
                raise InputError(f"{entry} does not exist. Name a script, or a folder with a solve.sh.")
            if fault := script_fault(entry):
                raise InputError(
                    f"{entry}:{fault[0]}: it has {fault[1]}. Save it as UTF-8 with LF and no BOM."
                )

    def files(self, task: Task, step: Step) -> Sequence[Member]:
        source = self.source(task, step)
        members = [emptied("/solution")]
        if source.is_dir():
            members += (one for one in bundle_files(list_files(source), "/solution") if one.path != SOLVE)
        for name, folder in self.libraries(task).items():
            members += bundle_files(list_files(folder), f"/solution/lib/{name}")
        return [
            *members,
            script(self.entry(task, step), SOLVE),
            Member(INSTRUCTION, step.prompt.encode(), 0o644),
        ]

    def run(self, assignment: Assignment) -> Outcome:
        env = {
            "DEBIAN_FRONTEND": "noninteractive",
            **self.variables(assignment),
            "RUNNER_STEP": assignment.step.name,
            "RUNNER_INSTRUCTION": INSTRUCTION,
        }
        argv = script_argv(self.entry(assignment.task, assignment.step), SOLVE)
        with Log(assignment.logs / self.log_name, assignment.secrets) as log:
            return Outcome.of(assignment.run(argv, env=env, output=log.write))


class Oracle(Script):
    log_name = "oracle.txt"

    def source(self, task: Task, step: Step) -> Path:
        if step.solution is None:
            which = f" for the step {step.name}" if task.multi_step else ""
            raise InputError(
                f"{task.path} has no solution{which}. Add solution/solve.sh, or choose an agent with -a."
            )
        return step.solution

    def libraries(self, task: Task) -> Mapping[str, Path]:
        return task.oracle_uses

    def files(self, task: Task, step: Step) -> Sequence[Member]:
        row = [Member(f"/solution/{ROW_FILE}", task.row.to_json(), 0o644)] if task.row else []
        return [*super().files(task, step), *row]

    def variables(self, assignment: Assignment) -> Mapping[str, str]:
        return resolve_env(assignment.task.config.solution.env, assignment.host_variables)


class TrapAgent(Oracle):
    log_name = "trap.txt"

    def __init__(self, name: str) -> None:
        self._name = name

    def source(self, task: Task, step: Step) -> Path:
        if self._name not in task.traps:
            known = f"Its traps are: {', '.join(task.traps)}." if task.traps else "It has no traps."
            raise InputError(f"{task.path} has no traps/{self._name}/solve.sh. {known}")
        return task.traps[self._name]


class UserScript(Script):
    def __init__(self, path: Path) -> None:
        self._path = path

    def source(self, task: Task, step: Step) -> Path:
        return self._path

    def run(self, assignment: Assignment) -> Outcome:
        # A script has no trajectory, so its text is what shows afterwards what it tried.
        with Log(assignment.logs / SCRIPT_COPY, assignment.secrets) as copy:
            copy.write(self.entry(assignment.task, assignment.step).read_bytes())
        return super().run(assignment)

    def fingerprint(self) -> str:
        if self._path.is_dir():
            return digest_of(self._path, {}, None)
        return hashlib.sha256(self._path.read_bytes()).hexdigest()


def script_agent(spec: AgentSpec) -> Agent:
    kind, argument = spec.kind, spec.argument
    if kind == "trap":
        return TrapAgent(argument)
    if kind == "script":
        if not argument or not Path(argument).exists():
            raise InputError(
                f"-a {spec.name}: there is no such file. Name a script, or a folder with a solve.sh."
            )
        return UserScript(Path(argument))
    return Oracle() if kind == "oracle" else Nop()
