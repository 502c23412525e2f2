"""Why a trial lost points, in a few words."""

import os
import re

from runner.common.text import shortened, without_colour
from runner.grading.grading import OUTPUT
from runner.records.trial import StepResult, TrialResult, step_folder
from runner.report.flags import changed_score
from runner.report.model import passed
from runner.viewer.folder import Folder, NotFound

# Of the tests' output, so much of the end is searched.
SEARCHED_BYTES = 65_536
MOST_LINES = 10
LONGEST_LINE = 300
LONGEST_WHY = 140
# The surest signs first: a test runner's own verdicts, then an exception, then words that scripts use.
_FAILURES = (
    re.compile(r"^(FAILED\b(?! \()|ERROR[: ].*(::|\.py|\()|(--- )?FAIL\b|not ok\b|[✗✕✘] )|\.\.\. FAILED$"),
    re.compile(r"^(E  |[\w.]*(Error|Exception)\b)"),
    re.compile(
        r"(?i)(?<!\b0 )\b(fail(s|ed|ure)?|error|expected|mismatch|differs?|wrong|missing|no such|not found)\b"
    ),
)


def why(trial: TrialResult) -> str:
    """The first reason for which the trial did not get a full score."""
    if passed(trial):
        return ""
    if change := changed_score(trial):
        return change.why
    reasons = (reason for step in trial.steps for reason in step.reasons or failing_lines(trial, step))
    text = f"{trial.error.kind}: {trial.error.cause}" if trial.error else next(reasons, "")
    return shortened(text, LONGEST_WHY)


def tests_reasons(step: StepResult) -> list[str]:
    """The step's reasons, less those that repeat a verdict of the judge."""
    judged = tuple(f": {verdict.reason}" for verdict in step.judge.verdicts) if step.judge else ()
    return [reason for reason in step.reasons if not reason.endswith(judged)]


def failing_lines(trial: TrialResult, step: StepResult) -> list[str]:
    """For a step that lost credit and gave no reasons, the lines of the tests' output that say why."""
    if step.status != "graded" or step.reasons or passed(trial) or (step.reward or 0) >= 1:
        return []
    lines = output_lines(trial, step, step.logs)
    for pattern in _FAILURES:
        if found := [line for line in lines if pattern.search(line)]:
            return list(dict.fromkeys(found))[:MOST_LINES]
    return lines[-1:]


def output_lines(trial: TrialResult, step: StepResult, logs: str) -> list[str]:
    """The last lines that the tests printed, in the run whose folder is `logs`. Blank ones are left out."""
    assert trial.dir
    folder = Folder(trial.dir)
    name = step_folder(trial.dir, step.name, len(trial.steps)) / logs / OUTPUT
    try:
        with folder.open(folder.locate(os.path.relpath(name, trial.dir))) as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - SEARCHED_BYTES))
            text = without_colour(file.read(SEARCHED_BYTES).decode(errors="replace"))
    except (NotFound, ValueError):
        return []
    lines = text.splitlines()
    return [line.strip()[:LONGEST_LINE] for line in lines[bool(start and lines[1:]) :] if line.strip()]
