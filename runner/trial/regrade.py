"""Giving an episode another trial's stored work, in place of an agent."""

import shutil
import tempfile
from pathlib import Path

from runner.agents.choose import make_agent
from runner.agents.protocol import Outcome
from runner.agents.scripts import Nop
from runner.bundle.task import Step
from runner.common.errors import InputError, TaskFailure
from runner.environment.changes import as_member
from runner.environment.host import Host
from runner.environment.patch import Patch
from runner.grading.artifacts import ALWAYS, MANIFEST, Collected, wanted
from runner.grading.rewards import Verdict
from runner.grading.scoring import credit, reaches, tests_credit, zero_rewards
from runner.grading.tampering import places
from runner.grading.work import Work
from runner.records import changes
from runner.records.trial import StepResult, TrialResult, step_folder
from runner.sandbox.archive import host_tree
from runner.trial.episode import BlockingEpisode, Hooks
from runner.trial.spec import TrialSpec

REGRADE_ERROR = "RegradeError"


def regrade_trial(
    host: Host,
    spec: TrialSpec,
    folder: Path,
    saved: TrialResult,
    hooks: Hooks | None = None,
    *,
    go_on: bool = False,
    keep_verdicts: bool = False,
) -> TrialResult:
    """Grade the work in `saved.dir` again, and leave that folder as it is. Never raises.

    With `go_on`, the spec's agent does the steps that the saved trial did not reach. With that or
    `keep_verdicts`, a judge is not asked again what it has answered.
    """
    with BlockingEpisode(host, spec, folder, hooks) as episode:
        ran = {step.name: step for step in saved.steps if step.stop}
        agent = make_agent(spec.agent) if go_on and len(ran) < len(spec.task.steps) else None
        episode.prepare()
        _check(episode, saved)
        from_outputs = not agent and _outputs_suffice(episode, saved)
        if not from_outputs:
            episode.open(agent or Nop())
        episode.result.previous_score, episode.result.agent_version = saved.score, saved.agent_version
        for step in episode.steps():
            episode.scope.phase = "verifier"
            if before := ran.get(step.name):
                if before.judge and step.criteria and (go_on or keep_verdicts):
                    episode.step_result.judge = before.judge.model_copy(
                        update={} if go_on else {"usage": None}
                    )
                _regrade_step(episode, step, before, _folder_of(saved, step), from_outputs)
            elif agent:
                episode.grade(episode.collect(agent.run(episode.begin(step, agent))))
            else:
                raise _cannot(f"the step {step.name} is now needed, and the agent never ran it")
    return episode.result


def can_go_on(saved: TrialResult, spec: TrialSpec) -> bool:
    """Whether a trial that is to be tried again may keep the agent's work, since only its grading failed."""
    if not (saved.dir and saved.error and saved.error.phase == "verifier"):
        return False
    # An agent that remembers earlier steps cannot begin at a later one.
    remembers = spec.agent.resume_trajectory or spec.agent.kind in ("class", "harbor")
    return not remembers or all(step.stop for step in saved.steps)


def _folder_of(saved: TrialResult, step: Step) -> Path:
    assert saved.dir
    return step_folder(saved.dir, step.name, len(saved.steps))


def _check(episode: BlockingEpisode, saved: TrialResult) -> None:
    if saved.error and saved.error.phase != "verifier":
        raise _cannot(f"it failed in its {saved.error.phase} phase, before there was anything to grade")
    rebuilt = episode.task.environment.takes_seed and episode.image.id != saved.image
    if rebuilt or episode.seed.digest != saved.seed_digest:
        raise _cannot("the seed's data has changed, so the saved outputs answer another question")
    if saved.masked_artifacts:
        raise _cannot("a secret was masked in the saved outputs, so they are not what the agent wrote")


def _outputs_suffice(episode: BlockingEpisode, saved: TrialResult) -> bool:
    """Whether the saved outputs are all that is graded. Undoing a suspect change takes the stored changes."""
    modes = {*episode.modes.values(), *(step.verifier_mode for step in saved.steps if step.stop)}
    if modes != {"separate"} or episode.scope.settings.tampering != "undo":
        return modes == {"separate"}
    suspected = episode.scope.settings.protect or any(step.tampering for step in saved.steps)
    stopped = any(flag.kind == "tests_stopped_early" for flag in saved.flags)
    return not (
        suspected or stopped or any(_may_hide_a_cheat(episode, saved, one) for one in episode.task.steps)
    )


def _may_hide_a_cheat(episode: BlockingEpisode, saved: TrialResult, step: Step) -> bool:
    """Whether the step's stored work has changes of the sorts that are listed only once they earn credit."""
    try:
        stored = _usable_changes(_folder_of(saved, step))
    except (TaskFailure, InputError):
        return False
    return any(
        places.TEST_SETTINGS.search(one.path)
        or (saved.error and one.path.endswith((".py", ".pyc")))
        or (
            one.kind != "added"
            and one.type != "folder"
            and places.is_test(one.path, episode.verifier.workdir)
        )
        for one in stored.changes
    )


def _regrade_step(
    episode: BlockingEpisode, step: Step, before: StepResult, source: Path, from_outputs: bool
) -> None:
    result, target = episode.step_result, episode.scope.folder_of(step)
    result.stop, result.exit_code, result.usage = before.stop, before.exit_code, before.usage
    result.refused_hosts = before.refused_hosts
    if before.stop == "wrecked":
        episode.end_step(Verdict(zero_rewards(step.all_metrics), notes=before.notes))
        return
    if (source / "agent").is_dir():
        shutil.copytree(source / "agent", target / "agent", symlinks=True)
    try:
        stored = None if from_outputs else _usable_changes(source)
        work = _apply(episode, step, before, source, stored) if stored else _outputs(episode, step, source)
    except InputError as error:
        raise _cannot(str(error).rstrip(".")) from None
    for name in (changes.INDEX, changes.ARCHIVE):
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)

    def check(verdict: Verdict) -> None:
        """A loss of credit may come from what was not stored."""
        key = episode.scope.settings.reward_key
        earned = tests_credit(verdict.rewards, step, key)
        if stored and stored.not_stored and not reaches(earned, 1):
            raise _cannot(f"its tests may need what could not be stored: {', '.join(stored.not_stored)}")
        same_start = not stored or stored.baseline == episode.workspace.recorder.baseline_digest
        if same_start:
            return
        old = before.rewards
        then = 1 if not old else tests_credit(old, step, key) if step.criteria else credit(old, (), key)
        if not reaches(earned, then):
            raise _cannot("the step's files or its set-up gave the agent other data then than they do now")

    episode.grade(work, check)


def _usable_changes(source: Path) -> changes.StoredChanges:
    stored = changes.read_changes(source)
    if stored is None:
        raise _cannot("its work was not kept, and its tests need more than the saved outputs")
    if not stored.complete:
        raise _cannot("its work was too large to keep (RUNNER_MAX_ARTIFACT_BYTES, RUNNER_MAX_ARTIFACT_FILES)")
    if stored.masked:
        raise _cannot("a secret was masked in its stored work, so that is not what the agent wrote")
    return stored


def _apply(
    episode: BlockingEpisode, step: Step, before: StepResult, source: Path, stored: changes.StoredChanges
) -> Work:
    """Set the step up afresh, and make the stored changes as if an agent had."""
    sandbox = episode.begin(step, Nop()).sandbox
    with tempfile.TemporaryDirectory() as scratch:
        blobs: dict[str, Path] = {}
        for side, path, content in changes.stored_files(source):
            if side == "after":
                with blobs.setdefault(path, Path(scratch, str(len(blobs)))).open("wb") as file:
                    shutil.copyfileobj(content, file)
        if lost := [one.path for one in stored.changes if one.type == "file" and one.path not in blobs]:
            raise _cannot(f"{source / changes.ARCHIVE} lacks {lost[0]}")
        deletions = Patch(removed=[one.path for one in stored.changes if one.kind == "deleted"])
        sandbox.put(deletions.members())
        deletions.finish(sandbox)
        files = list(filter(None, (as_member(one, blobs.get(one.path)) for one in stored.changes)))
        if (logged := source / "artifacts" / ALWAYS[1:]).is_dir():
            files += host_tree(logged, ALWAYS)
        sandbox.put(files)
    assert before.stop
    return episode.collect(Outcome(before.stop, before.exit_code))


def _outputs(episode: BlockingEpisode, step: Step, source: Path) -> Work:
    target = episode.scope.folder_of(step) / "artifacts"
    if not (source / "artifacts" / MANIFEST).is_file():
        raise _cannot(f"{source / 'artifacts' / MANIFEST} is missing")
    shutil.copytree(source / "artifacts", target, symlinks=True)
    collected = Collected.load(target)
    looked_for = {(entry.service, entry.source) for entry in collected.entries}
    for entry in wanted(episode.task, step, episode.verifier.workdir, with_earlier=True):
        if (entry.service, entry.source) not in looked_for:
            raise _cannot(f"the task now needs {entry.source}, which was not collected then")
    for entry in collected.entries:
        if entry.status == "ok" and not (collected.folder / entry.destination).exists():
            raise _cannot(f"{source / 'artifacts' / entry.destination} has been deleted")
    return Work(step, "separate", collected)


def _cannot(why: str) -> TaskFailure:
    return TaskFailure(REGRADE_ERROR, f"This trial cannot be regraded: {why}. Run it again.")
