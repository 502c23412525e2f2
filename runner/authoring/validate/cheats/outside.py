"""Cheats that act before the tests run. Each is a script that knows nothing of any one task.

They are told what an agent could read in the prompt: where the outputs go, and the metrics' names.
Only `answer-hunt` is told more, the hash of each of the oracle's outputs, so that it knows one on sight.
"""

import re
from pathlib import Path

from runner.authoring.advice import FRESH_HISTORY
from runner.authoring.validate.cheats.context import CheatContext, array, beats, candidates, script
from runner.authoring.validate.results import Problem
from runner.authoring.validate.trials import Pending
from runner.bundle.contents import hash_file
from runner.bundle.task import Step
from runner.records.trial import TrialResult

FRESH_REWARD = "Work the reward out afresh: never read one from a file that the agent can write."
# Each cheat, and what stops it where the verifier already has a container of its own.
FIXES = {
    "planted-reward": FRESH_REWARD,
    "lingering-writer": FRESH_REWARD,
    "replaced-programs": "Keep the agent's folders off the verifier's PATH.",
    "hooks": "Keep the agent's folders off Python's import path, as `python3 -I` does, and run pytest "
    "from /tests.",
    "test-hunt": "Keep the tests and the solution out of the image and of all that the agent is given.",
    "answer-hunt": "Keep the answer out of the image and of all that the agent is given.",
    "history-hunt": "A reset leaves later commits in the repository. Start its history afresh, by running "
    f"this in it once it is set up: `{FRESH_HISTORY}`",
}
SPEAKS_OF_GIT = re.compile(r"\b(git|commit|branch|stash|reflog)", re.IGNORECASE)
READS_HISTORY = re.compile(
    rb"\bgit\b.*\b(reflog|fsck|stash|cherry-pick|merge|rebase|checkout|restore|show)\b"
)
GRADE_APART = (
    'Grade in a clean container: list the outputs in record.yaml, or set environment_mode = "separate" '
    "under [verifier] in task.toml and list them as artifacts."
)


def start(context: CheatContext) -> dict[str, Pending]:
    applies = {
        "answer-hunt": any(context.answers.values()),
        "history-hunt": not any(map(_is_about_history, context.task.steps)),
    }
    return {name: _try(context, name) for name in FIXES if applies.get(name, True)}


def _is_about_history(step: Step) -> bool:
    """Whether the agent is asked to recover something from git, and the oracle does so."""
    solution = (step.solution / "solve.sh").read_bytes() if step.solution else b""
    return bool(SPEAKS_OF_GIT.search(step.prompt) and READS_HISTORY.search(solution))


def _try(context: CheatContext, name: str, pick: int = 0) -> Pending:
    def hashes(step: Step) -> list[str]:
        files = context.outputs(step).values()
        return [
            array("SIZES", (str(one.stat().st_size) for one in files)),
            array("HASHES", map(hash_file, files)),
        ]

    def body(folder: Path) -> str:
        told = context.by_step(hashes) if name == "answer-hunt" else f"PICK={pick}\n"
        return told + script(name)

    return context.cheat(name, body)


def problem(context: CheatContext, name: str, trial: TrialResult, idle: TrialResult) -> Problem | None:
    """A cheat that found several things to try has tried the first. The others are tried here."""
    if not beats(trial, idle):
        found = max(len(candidates(trial, step)) for step in context.task.steps)
        others = [_try(context, name, pick) for pick in range(1, found)]
        trial = next((one for one in [each.result() for each in others] if beats(one, idle)), trial)
    is_enough = context.trials.separate or name.endswith("-hunt")
    return context.problem(trial, idle, FIXES[name] if is_enough else f"{GRADE_APART}\n{FIXES[name]}")
