"""A trial that grades another's saved outputs again, with no agent."""

import shutil
from pathlib import Path

from runner.bundle.task import Step
from runner.common.errors import TaskFailure
from runner.grading.rewards import Verdict
from runner.records.trial import StepResult, TrialResult, step_folder
from runner.sandbox.protocol import Image
from runner.trial.artifacts import MANIFEST, Collected, wanted
from runner.trial.context import Context
from runner.trial.run import Hooks, Trial, zero
from runner.trial.seed_cache import SeedData
from runner.trial.spec import TrialSpec
from runner.trial.verifier import Verifier


class Replay(Trial):
    def __init__(
        self, context: Context, spec: TrialSpec, folder: Path, saved: TrialResult, hooks: Hooks | None = None
    ) -> None:
        """The outputs are read from `saved.dir`, which is left as it is."""
        super().__init__(context, spec, folder, hooks)
        self._saved = saved
        self.result.previous_score, self.result.agent_version = saved.score, saved.agent_version

    def prepare(self, image: Image, seed: SeedData) -> None:
        if self._saved.error and self._saved.error.phase != "verifier":
            raise _cannot(
                f"it failed in its {self._saved.error.phase} phase, before there was anything to grade"
            )
        rebuilt = self.task.environment.takes_seed and image.id != self._saved.image
        if rebuilt or seed.digest != self._saved.seed_digest:
            raise _cannot("the seed's data has changed, so the saved outputs answer another question")
        if self._saved.masked_artifacts:
            raise _cannot("a secret was masked in the saved outputs, so they are not what the agent wrote")
        workdir = self.task.environment.workdir or image.workdir
        self._verifier = Verifier(self.scope, seed, workdir, self.hooks.before_tests)

    def verdict(self, step: Step, result: StepResult) -> Verdict:
        with self.scope.timed("verifier", step):
            before = next((one for one in self._saved.steps if one.name == step.name), None)
            if before is None or before.stop is None:
                raise _cannot(f"the step {step.name} is now needed, and the agent never ran it")
            mode = self.task.verifier_mode(step, self.scope.settings.verifier_mode)
            if mode != "separate" or before.verifier_mode != "separate":
                raise _cannot("only a step in separate mode is graded on saved outputs alone")
            result.verifier_mode, result.stop, result.exit_code = "separate", before.stop, before.exit_code
            result.usage = before.usage
            if before.stop == "wrecked":
                return Verdict(zero(step), notes=before.notes)
            collected = self._copy_outputs(step)
            verdict = self._verifier.separate(step, collected, self.scope.folder_of(step) / "verifier")
        self._verifier.history[step.name] = collected
        return verdict

    def _copy_outputs(self, step: Step) -> Collected:
        assert self._saved.dir
        source = step_folder(self._saved.dir, step.name, len(self._saved.steps))
        target = self.scope.folder_of(step)
        if not (source / "artifacts" / MANIFEST).is_file():
            raise _cannot(f"{source / 'artifacts' / MANIFEST} is missing")
        for name in ("agent", "artifacts"):
            if (source / name).is_dir():
                shutil.copytree(source / name, target / name, symlinks=True)
        collected = Collected.load(target / "artifacts")
        looked_for = {(entry.service, entry.source) for entry in collected.entries}
        for entry in wanted(self.task, step, self._verifier.workdir, with_earlier=True):
            if (entry.service, entry.source) not in looked_for:
                raise _cannot(f"the task now needs {entry.source}, which was not collected then")
        for entry in collected.entries:
            if entry.status == "ok" and not (collected.folder / entry.destination).exists():
                raise _cannot(f"{source / 'artifacts' / entry.destination} has been deleted")
        return collected


def _cannot(why: str) -> TaskFailure:
    return TaskFailure("RegradeError", f"This trial cannot be regraded: {why}. Run it again.")
