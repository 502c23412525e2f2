"""A trial in which an agent does the work."""

from pathlib import Path

from runner.agents.choose import make_agent
from runner.agents.protocol import Agent
from runner.bundle.task import Step, VerifierMode
from runner.common.errors import TaskFailure
from runner.grading.rewards import Verdict
from runner.grading.scoring import reaches, step_reward
from runner.records.trial import StepResult, Usage, total_usage
from runner.sandbox.protocol import Image, SandboxWrecked
from runner.trial.artifacts import Collected
from runner.trial.blame import agent_broke_setup, agent_broke_tests, fails
from runner.trial.context import Context
from runner.trial.run import Hooks, Trial, zero
from runner.trial.seed_cache import SeedData
from runner.trial.spec import TrialSpec
from runner.trial.verifier import Verifier
from runner.trial.workspace import Workspace

AGENT_BROKE_TESTS = "The tests work on a clean image, but not on what the agent left."
MAY_NEED_SHARED = (
    "The tests could not see: {unseen}. If they look there, the task needs --verifier-mode shared."
)


class LiveTrial(Trial):
    def __init__(
        self,
        context: Context,
        spec: TrialSpec,
        folder: Path,
        hooks: Hooks | None = None,
        agent: Agent | None = None,
    ) -> None:
        """`agent` takes the place of the one that the spec names."""
        super().__init__(context, spec, folder, hooks)
        self._agent = agent

    def prepare(self, image: Image, seed: SeedData) -> None:
        scope = self.scope
        self._modes = {step.name: self._mode(step, image) for step in self.task.steps}
        with scope.timed("build"):
            agent = self._agent or make_agent(scope.spec.agent)
            if scope.spec.agent_fingerprint not in ("", agent.fingerprint()):
                scope.cancel.request(f"The agent {self.result.agent} was edited. Undo that, then resume.")
                scope.cancel.check()
            scope.secrets += agent.secrets()
            # A verifier's own image is built now, so that no agent's work is lost to a broken one.
            for step in self.task.steps:
                if self._modes[step.name] == "separate":
                    self.result.replaced_images.update(
                        scope.image_of(step.verifier.separate.environment).replaced
                    )
            installed = agent.install(scope.backend, image, scope.context.progress)
            self.result.agent_version = agent.version
        self._workspace = Workspace(scope, agent, installed, seed, self._modes)
        self._verifier = Verifier(scope, seed, self._workspace.workdir, self.hooks.before_tests)

    def _mode(self, step: Step, image: Image) -> VerifierMode:
        override = self.scope.settings.verifier_mode
        mode = self.task.verifier_mode(step, override)
        # A base image's VOLUME is known only after the build.
        if mode == "snapshot" and image.volumes and not (override or self.task.generator):
            return "shared"
        return mode

    def verdict(self, step: Step, result: StepResult) -> Verdict:
        mode = result.verifier_mode = self._modes[step.name]
        try:
            collected = self._attempt(step, result, mode)
            with self.scope.timed("verifier", step):
                verdict = self._grade(step, result, mode, collected)
        except SandboxWrecked as wreck:
            self.scope.cancel.check()
            if mode == "separate" and self.scope.phase == "verifier":
                raise
            result.stop = "wrecked"
            return Verdict(zero(step), notes=[str(wreck)])
        self._verifier.history[step.name] = collected
        return verdict

    def _attempt(self, step: Step, result: StepResult, mode: VerifierMode) -> Collected:
        scope, workspace = self.scope, self._workspace

        def spend(usage: Usage) -> None:
            result.usage = total_usage((result.usage, usage))
            self.hooks.on_spend(usage)

        with scope.timed("setup", step):
            self._begin(step)
        with scope.timed("agent", step):
            outcome = workspace.run_agent(step, spend)
        result.stop, result.exit_code, result.notes = outcome.stop, outcome.exit_code, list(outcome.notes)
        with scope.timed("collect", step):
            collected, notes = workspace.collect(step, with_earlier=mode == "separate")
            result.notes += notes
            if mode == "separate":
                result.notes += workspace.leave(last=step == self.task.steps[-1])
        return collected

    def _begin(self, step: Step) -> None:
        """Raises SandboxWrecked only if that is the agent's doing."""
        folder = self.scope.folder_of(step)
        try:
            self._workspace.begin(step, folder)
        except SandboxWrecked as wreck:
            logs = folder / "setup-on-clean-image"
            if step != self.task.steps[0] and agent_broke_setup(self._workspace, step, wreck, logs):
                raise
            raise TaskFailure("SetupError", f"The step {step.name} could not be set up: {wreck}") from None

    def _grade(self, step: Step, result: StepResult, mode: VerifierMode, collected: Collected) -> Verdict:
        workspace, folder = self._workspace, self.scope.folder_of(step) / "verifier"
        if mode == "separate":
            return self._verifier.separate(step, collected, folder)
        result.tampering = workspace.tampering()
        grade = self._verifier.snapshot if mode == "snapshot" else self._verifier.shared
        self._verifier.sandbox = None
        try:
            verdict = grade(step, workspace, folder)
        except TaskFailure as failure:
            suspected, first_run = any(one.tampering for one in self.result.steps), self._verifier.sandbox
            if not agent_broke_tests(self._verifier, step, suspected=suspected):
                raise
            if first_run and mode == "snapshot":
                first_run.end()  # It may hold a port of the network that the next run shares.
            # Tests that failed by chance, say on a download, would work on the clean image too.
            if fails(lambda: grade(step, workspace, folder.with_name("verifier-again"))):
                raise SandboxWrecked(f"{AGENT_BROKE_TESTS} {failure}") from None
            raise
        except SandboxWrecked as wreck:
            if agent_broke_tests(self._verifier, step, suspected=True):
                raise SandboxWrecked(f"{AGENT_BROKE_TESTS} {wreck}") from None
            raise TaskFailure("VerifierError", f"The verifier's container failed: {wreck}") from None
        lost_credit = not reaches(step_reward(verdict.rewards, step.metrics), 1)
        if mode == "snapshot" and workspace.unseen and lost_credit:
            verdict.notes.append(MAY_NEED_SHARED.format(unseen=", ".join(workspace.unseen)))
        return verdict
