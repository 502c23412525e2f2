"""From `task.toml`, the record and a bundle's folders to its resolved steps."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner.bundle.config import LONGEST_TIMEOUT, Artifact, StepConfig, TaskConfig
from runner.bundle.environments import phase_network, verifier_environment
from runner.bundle.folder import BundleFolder
from runner.bundle.record import Record
from runner.bundle.task import (
    SINGLE_STEP,
    AgentPhase,
    Environment,
    SeparateVerifier,
    Step,
    VerifierMode,
    VerifierPhase,
)
from runner.common.files import read_text

_COMMENT = re.compile(r"#.*|<!--.*-->")


def drop_canary(text: str) -> str:
    """Remove the contamination markers and blank lines at the top, which are not for the agent."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if line.strip() and not ("canary" in line.lower() and _COMMENT.fullmatch(line.strip())):
            return "\n".join(lines[index:])
    return ""


def step_names(config: TaskConfig) -> list[str]:
    return [step.name for step in config.steps] or [SINGLE_STEP]


@dataclass
class StepResolver:
    bundle: BundleFolder
    config: TaskConfig
    record: Record
    environment: Environment
    conventions: str

    def steps(self) -> tuple[Step, ...]:
        if not self.config.steps:
            return (self._step(StepConfig.model_construct(name=SINGLE_STEP), ""),)
        return tuple(self._step(step, f"steps/{step.name}/") for step in self.config.steps)

    def _step(self, step: StepConfig, prefix: str) -> Step:
        """`prefix` is the step's own folder, or empty in a task that lists no steps."""
        bundle, agent = self.bundle, self.config.agent
        metrics = tuple(metric for metric in self.record.metrics if metric.step == step.name)
        criteria = tuple(one for one in self.record.criteria if one.step == step.name)
        judged = self.record.judge.files if self.record.judge and criteria else ()
        only_judged = bool(criteria) and not metrics
        verifier = self._verifier(step, prefix, only_judged)
        timeout = step.agent.timeout_sec or agent.timeout_sec
        workdir = bundle.copied_folder(f"{prefix}workdir", use_ignore_file=False) if prefix else None
        return Step(
            name=step.name,
            instruction=bundle.path / f"{prefix}instruction.md",
            prompt=self._prompt(f"{prefix}instruction.md"),
            workdir=workdir,
            setup=bundle.script(f"{prefix}workdir/setup.sh") if workdir else None,
            solution=self._solution(prefix),
            tests=self._no_tests(prefix) if only_judged else self._tests(prefix, verifier),
            min_reward=step.min_reward,
            healthcheck=step.healthcheck,
            artifacts=(*self.config.artifacts, *step.artifacts, *(Artifact(source=path) for path in judged)),
            collect=self.config.verifier.collect + step.verifier.collect,
            agent=AgentPhase(
                timeout=None if timeout == LONGEST_TIMEOUT else timeout,
                user=_user(step.agent.user, agent.user),
                network=phase_network(self.environment.network, step.agent, agent),
            ),
            verifier=verifier,
            metrics=metrics,
            criteria=criteria,
            outputs=tuple(output for output in self.record.outputs if output.step == step.name),
        )

    def _prompt(self, name: str) -> str:
        file = self.bundle.file(name)
        if not file:
            self.bundle.missing(name, "this file is missing, so the agent has no prompt.")
        text = drop_canary(read_text(file)) if file else ""
        return f"{text.rstrip()}\n\n{self.conventions}" if self.conventions else text

    def _verifier(self, step: StepConfig, prefix: str, only_judged: bool) -> VerifierPhase:
        own, shared = step.verifier, self.config.verifier
        levels = [(own, f"{prefix}tests"), (shared, "tests")] if prefix else [(shared, "tests")]
        environment, holds_tests = verifier_environment(
            self.bundle, self.environment, self.config.environment, levels
        )
        declared = own.declared_mode or shared.declared_mode
        return VerifierPhase(
            # Harbor gives a step that names no timeout the default, not the task's, and rewards must agree.
            timeout=own.timeout_sec if prefix else shared.timeout_sec,
            user=_user(own.user, shared.user),
            env={**shared.env, **own.env},
            network=phase_network(self.environment.network, own, shared),
            declared_mode=declared,
            mode=declared or ("separate" if only_judged else self._default_mode()),
            separate=SeparateVerifier(
                environment, holds_tests, phase_network(environment.network, own, shared)
            ),
        )

    def _default_mode(self) -> VerifierMode:
        if self.record.outputs:
            return "separate"
        return "shared" if self.environment.compose or self.environment.has_volume else "snapshot"

    def _tests(self, prefix: str, verifier: VerifierPhase) -> tuple[Path, ...]:
        own = self.bundle.copied_folder(f"{prefix}tests") if prefix else None
        names = {f"{folder}tests/test{self._suffix}" for folder in ("", prefix)}
        scripts = [self._script(name) for name in sorted(names)]
        if not any(scripts) and not (verifier.mode == "separate" and verifier.separate.holds_tests):
            fix = "Add it, or one tests/test.sh for all steps." if prefix else "Add the file."
            name = f"{prefix}tests/test{self._suffix}"
            self.bundle.missing(name, "this file is missing, so nothing can grade the agent.", fix)
        return tuple(filter(None, (self._root_tests, own)))

    def _no_tests(self, prefix: str) -> tuple[Path, ...]:
        if self.bundle.file(name := f"{prefix}tests/test{self._suffix}"):
            message = "it is not run, since record.yaml gives this step criteria and no metrics."
            self.bundle.ignored(name, message, "List what it reports under metrics, or remove it.")
        return ()

    def _solution(self, prefix: str) -> Path | None:
        own = self.bundle.copied_folder(f"{prefix}solution") if prefix else None
        if not own:
            return self._root_solution
        if not self._script(name := f"{prefix}solution/solve{self._suffix}"):
            fix = "Add it, or remove the folder to use the task's solution/."
            self.bundle.missing(name, "the step has a solution folder without this script.", fix)
        return own

    @cached_property
    def _root_tests(self) -> Path | None:
        return self.bundle.copied_folder("tests")

    @cached_property
    def _root_solution(self) -> Path | None:
        return (
            self.bundle.copied_folder("solution") if self._script(f"solution/solve{self._suffix}") else None
        )

    @property
    def _suffix(self) -> str:
        return ".bat" if self.environment.os == "windows" else ".sh"

    def _script(self, name: str) -> Path | None:
        return self.bundle.script(name) if name.endswith(".sh") else self.bundle.file(name)


def _user(*choices: str | int | None) -> str | None:
    return next((str(user) for user in choices if user is not None), None) or None
