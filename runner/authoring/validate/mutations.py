"""Whether the verifier survives damaged outputs, and notices the damage."""

import filecmp
import shutil
import tempfile
from concurrent.futures import wait
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

from runner.authoring.validate.answers import Answers, answers_of, changed_answers
from runner.authoring.validate.damage import damaged
from runner.authoring.validate.reading import credit, folder_of, full_marks, verifier_failed
from runner.authoring.validate.regrade import why_not_regraded
from runner.authoring.validate.results import Check, Problem, concluded, skipped
from runner.authoring.validate.trials import NeedsOracle, TaskTrials
from runner.bundle.task import Task
from runner.common import limits
from runner.common.files import write_json
from runner.common.text import count
from runner.grading.artifacts import MANIFEST, Collected
from runner.grading.scoring import reaches
from runner.grading.test_scripts import scripts_of
from runner.records.trial import TrialResult

MOST_FILES = 8
MOST_BYTES = 64 * limits.MIB


@dataclass(frozen=True)
class SavedOutput:
    path: str
    title: str
    # Where it was saved in the step that wrote it, and in each later step that left it alone.
    copies: list[Path]


def check_mutations(trials: TaskTrials) -> Check:
    if reason := why_not_regraded(trials):
        return skipped("mutations", reason)
    solved = next(filter(None, map(trials.solved, trials.seeds)), None)
    if solved is None:
        raise NeedsOracle("The oracle does not score 1.0, so there are no right outputs to damage.")
    outputs = _oracles_own(_outputs(trials.task, answers_of(solved)), solved, trials.task)
    chosen = [output for output in outputs if output.copies[0].stat().st_size <= MOST_BYTES][:MOST_FILES]
    if not chosen:
        return skipped("mutations", f"The oracle wrote no output of up to {MOST_BYTES // limits.MIB} MiB.")
    problems, total = list[Problem](), 0
    for output in chosen:
        graded = _damage(trials, solved, output)
        total += len(graded)
        problems += [
            problem for title, trial in graded.items() if (problem := _problem(trials, title, trial))
        ]
    files = count(len(outputs), "output")
    files = files if chosen == outputs else f"{len(chosen)} of the {files}"
    summary = f"Each of {total} kinds of damage to {files} is graded, and loses credit."
    return concluded("mutations", [solved.seed], problems, summary)


def _outputs(task: Task, answers: Answers) -> list[SavedOutput]:
    """Where the record lists outputs, an artifact that is not among them is kept only to be looked at."""
    latest: dict[str, SavedOutput] = {}
    found = []
    for step in task.steps:
        for path, saved in answers[step.name].items():
            declared = any(PurePosixPath(path).is_relative_to(output.path) for output in step.outputs)
            judged = task.record.judge.files if task.record.judge and step.criteria else ()
            # A judge may rightly forgive a lost line.
            untested = any(map(PurePosixPath(path).is_relative_to, judged))
            if path in latest and filecmp.cmp(latest[path].copies[0], saved, shallow=False):
                latest[path].copies.append(saved)
            elif declared or not (task.record.outputs or untested):
                title = f"{path} (step {step.name})" if path in latest else path
                latest[path] = SavedOutput(path, title, [saved])
                found.append(latest[path])
    return found


def _oracles_own(outputs: list[SavedOutput], solved: TrialResult, task: Task) -> list[SavedOutput]:
    """Those that the oracle changed, and first those that the tests name. In a volume no change is seen."""
    changed = {file for files in changed_answers(solved).values() for file in files.values()}
    named = {word for step in task.steps for word in scripts_of(task, step).words}
    return sorted(
        [output for output in outputs if output.copies[0] in changed] or outputs,
        key=lambda output: not named & {PurePosixPath(output.path).name, PurePosixPath(output.path).stem},
    )


def _damage(trials: TaskTrials, solved: TrialResult, output: SavedOutput) -> dict[str, TrialResult]:
    with tempfile.TemporaryDirectory(prefix=".damaged-", dir=trials.run.folder) as scratch:
        pending = {}
        for way, content in damaged(output.copies[0].name, output.copies[0].read_bytes()).items():
            title = f"{output.title} {way}"
            saved = _with_damage(solved, output, content, Path(scratch, way))
            pending[title] = trials.replay(f"mutation:{title}", saved)
        wait(pending.values())
    return {title: one.result() for title, one in pending.items()}


def _with_damage(
    solved: TrialResult, output: SavedOutput, content: bytes | None, folder: Path
) -> TrialResult:
    """A copy of the trial's saved outputs, as if the oracle had written `content`."""
    copied = solved.model_copy(update={"dir": folder})
    for step in solved.steps:
        source, target = (folder_of(trial, step.name) / "artifacts" for trial in (solved, copied))
        shutil.copytree(source, target)
        if step.judge and (logs := source.with_name("agent")).is_dir():
            shutil.copytree(logs, target.with_name("agent"))
    for saved in output.copies:
        copy = folder / saved.relative_to(folder_of(solved))
        copy.unlink()
        if content is not None:
            copy.write_bytes(content)
            shutil.copystat(saved, copy)
    for step in solved.steps:
        _note_deletions(folder_of(copied, step.name) / "artifacts")
    return copied


def _note_deletions(artifacts: Path) -> None:
    """Have the manifest say that a deleted file was never there to collect."""
    entries = [
        replace(entry, status="failed")
        if entry.status == "ok" and not (artifacts / entry.destination).exists()
        else entry
        for entry in Collected.load(artifacts).entries
    ]
    write_json(artifacts / MANIFEST, [asdict(entry) for entry in entries])


def _problem(trials: TaskTrials, title: str, trial: TrialResult) -> Problem | None:
    repeat = trials.repeat.check("mutations", [trial.seed])
    if verifier_failed(trial):
        fix = "Have the verifier give a reward, with a reason, for an output that it cannot read."
        return trials.problem(trial, f"the verifier gives no reward for {title}.", fix=fix, repeat=repeat)
    if trial.error:
        return trials.ungraded(trial, f"for {title}, the", repeat=repeat)
    # A step that does not count towards the score has still noticed the damage.
    if reaches(credit(trial), 1) and all(map(full_marks, trial.steps)):
        fix = "Have the verifier check this, unless such an output is as good as the oracle's."
        return trials.problem(trial, f"{title} still earns 1.0.", fix=fix, status="warning", repeat=repeat)
    return None
