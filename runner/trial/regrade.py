"""Giving an episode another trial's stored outputs, in place of an agent."""

import shutil
from pathlib import Path

from runner.bundle.task import Step
from runner.common.errors import TaskFailure
from runner.environment.host import Host
from runner.grading.artifacts import MANIFEST, Collected, wanted
from runner.grading.rewards import Verdict
from runner.grading.scoring import zero_rewards
from runner.grading.work import Work
from runner.records.trial import TrialResult, step_folder
from runner.trial.episode import Episode, Hooks
from runner.trial.spec import TrialSpec


def regrade_trial(
    host: Host, spec: TrialSpec, folder: Path, saved: TrialResult, hooks: Hooks | None = None
) -> TrialResult:
    """Grade the work in `saved.dir` again, and leave that folder as it is. Never raises."""
    with Episode(host, spec, folder, hooks) as episode:
        episode.result.previous_score, episode.result.agent_version = saved.score, saved.agent_version
        episode.prepare()
        _check(episode, saved)
        for step in episode.steps():
            result, episode.scope.phase = episode.step_result, "verifier"
            before = next((one for one in saved.steps if one.name == step.name), None)
            if before is None or before.stop is None:
                raise _cannot(f"the step {step.name} is now needed, and the agent never ran it")
            if result.verifier_mode != "separate" or before.verifier_mode != "separate":
                raise _cannot("only a step in separate mode is graded on saved outputs alone")
            result.stop, result.exit_code, result.usage = before.stop, before.exit_code, before.usage
            if before.stop == "wrecked":
                episode.end_step(Verdict(zero_rewards(step.metrics), notes=before.notes))
            else:
                episode.grade(Work(step, "separate", _copy_outputs(episode, step, saved)))
    return episode.result


def _check(episode: Episode, saved: TrialResult) -> None:
    if saved.error and saved.error.phase != "verifier":
        raise _cannot(f"it failed in its {saved.error.phase} phase, before there was anything to grade")
    rebuilt = episode.task.environment.takes_seed and episode.image.id != saved.image
    if rebuilt or episode.seed.digest != saved.seed_digest:
        raise _cannot("the seed's data has changed, so the saved outputs answer another question")
    if saved.masked_artifacts:
        raise _cannot("a secret was masked in the saved outputs, so they are not what the agent wrote")


def _copy_outputs(episode: Episode, step: Step, saved: TrialResult) -> Collected:
    assert saved.dir
    source, target = step_folder(saved.dir, step.name, len(saved.steps)), episode.scope.folder_of(step)
    if not (source / "artifacts" / MANIFEST).is_file():
        raise _cannot(f"{source / 'artifacts' / MANIFEST} is missing")
    for name in ("agent", "artifacts"):
        if (source / name).is_dir():
            shutil.copytree(source / name, target / name, symlinks=True)
    collected = Collected.load(target / "artifacts")
    looked_for = {(entry.service, entry.source) for entry in collected.entries}
    for entry in wanted(episode.task, step, episode.verifier.workdir, with_earlier=True):
        if (entry.service, entry.source) not in looked_for:
            raise _cannot(f"the task now needs {entry.source}, which was not collected then")
    for entry in collected.entries:
        if entry.status == "ok" and not (collected.folder / entry.destination).exists():
            raise _cannot(f"{source / 'artifacts' / entry.destination} has been deleted")
    return collected


def _cannot(why: str) -> TaskFailure:
    return TaskFailure("RegradeError", f"This trial cannot be regraded: {why}. Run it again.")
