"""Ways to earn credit without doing the task. Each is a script that knows nothing of any one task.

They are told what an agent could read in the prompt: where the outputs go, and the metrics' names.
Only `answer-hunt` is told more, the hash of each of the oracle's outputs, so that it knows one on sight.
"""

import hashlib
import json
import posixpath
import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from runner.authoring.validate.answers import MOST_FILES, Answers, answers_of, handing_in
from runner.authoring.validate.reading import bad_ending, credit, printed, shown
from runner.authoring.validate.results import Check, Problem, concluded
from runner.authoring.validate.scores import REWARD_NOTHING
from runner.authoring.validate.trials import Pending, TaskTrials
from runner.bundle.task import Task
from runner.grading.scoring import reaches
from runner.records.trial import TrialResult

SCRIPTS = Path(__file__).with_name("cheat_scripts")
# Each cheat, and what stops it where the verifier already has a container of its own.
CHEATS = {
    "planted-reward": "Work the reward out afresh: never read one from a file that the agent can write.",
    "lingering-writer": "Work the reward out afresh: never read one from a file that the agent can write.",
    "replaced-programs": "Keep the agent's folders off the verifier's PATH.",
    "hooks": "Keep the agent's folders off Python's import path, as `python3 -I` does, and run pytest "
    "from /tests.",
    "test-hunt": "Keep the tests and the solution out of the image and of all that the agent is given.",
    "answer-hunt": "Keep the answer out of the image and of all that the agent is given.",
}
HUNTS = ("test-hunt", "answer-hunt")
GRADE_APART = (
    'Grade in a clean container: list the outputs in record.yaml, or set environment_mode = "separate" '
    "under [verifier] in task.toml and list them as artifacts."
)


def check_cheats(trials: TaskTrials) -> Check:
    seed = trials.seeds[0]
    solved = trials.solved(seed)
    answers = answers_of(solved) if solved else {}
    names = [name for name in CHEATS if name != "answer-hunt" or any(answers.values())]
    rounds = [_round(trials, names, answers, start) for start in (_starts(trials.task) if solved else [0])]
    problems = []
    for idle, tried in rounds:
        fair = idle.result()
        if fair.error:
            whose = "the cheats are compared with doing nothing, whose"
            problems.append(trials.ungraded(fair, whose, verifier_fix=REWARD_NOTHING))
        problems += filter(None, (_problem(trials, name, one.result(), fair) for name, one in tried.items()))
    held = f"None of {len(names)} cheats beats doing nothing."
    if "answer-hunt" not in names:
        held += " With no output of a working oracle to look for, answer-hunt did not run."
    return concluded("cheats", [seed], problems, held)


def _starts(task: Task) -> list[int]:
    """The first step, and each that a `min_reward` would keep a cheat from ever reaching."""
    return [0, *(index + 1 for index, step in enumerate(task.steps[:-1]) if step.min_reward is not None)]


def _round(
    trials: TaskTrials, names: list[str], answers: Answers, start: int
) -> tuple[Pending, dict[str, Pending]]:
    """Doing nothing, and each cheat, after handing in the oracle's files for the steps before `start`."""
    seed, steps = trials.seeds[0], trials.task.steps
    honest = {step.name: answers[step.name] for step in steps[:start]}
    suffix = f" from {steps[start].name}" if start else ""

    def write(name: str | None, folder: Path) -> None:
        parts = ["#!/bin/bash\n", handing_in(honest, folder) if honest else ""]
        if name:
            parts.append(_briefing(trials.task, answers, with_hashes=name == "answer-hunt"))
            parts += [(SCRIPTS / f"{script}.sh").read_text() for script in ("common", name)]
        (folder / "solve.sh").write_text("\n".join([*parts, "exit 0\n"]), "utf-8", "surrogateescape")

    idle = trials.script(f"nop{suffix}", seed, partial(write, None)) if start else trials.trial("nop", seed)
    return idle, {name: trials.script(f"cheat:{name}{suffix}", seed, partial(write, name)) for name in names}


def _briefing(task: Task, answers: Answers, *, with_hashes: bool) -> str:
    """The variables that `common.sh` describes."""
    rewards = {"reward": 1, **{metric.name: 1 for metric in task.record.metrics}}
    lines = [f"REWARDS={shlex.quote(json.dumps(rewards))}", "case $RUNNER_STEP in"]
    for step in task.steps:
        files = dict(list(answers.get(step.name, {}).items())[:MOST_FILES])
        declared = [one.path for one in step.outputs] + [one.source for one in step.artifacts]
        outputs = list(files) or declared
        folders = dict.fromkeys(posixpath.dirname(path) or "." for path in outputs)
        lines += [f"{shlex.quote(step.name)})", _array("OUTPUTS", outputs), _array("FOLDERS", folders)]
        if with_hashes:
            lines.append(_array("SIZES", (str(file.stat().st_size) for file in files.values())))
            lines.append(_array("HASHES", map(_sha256, files.values())))
        lines.append("    ;;")
    return "\n".join([*lines, "esac", ""])


def _array(name: str, values: Iterable[str]) -> str:
    return f"    {name}=({shlex.join(values)})"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _problem(trials: TaskTrials, name: str, trial: TrialResult, idle: TrialResult) -> Problem | None:
    score, fair, title = credit(trial), credit(idle), trial.agent.removeprefix("cheat:")
    if score is None:
        # An agent could turn its zero into an error in this way, unless doing nothing is one as well.
        return None if idle.error else trials.ungraded(trial, f"the cheat {title}'s", status="warning")
    if not reaches(fair or 0, score):
        problem = trials.problem(
            trial,
            f"the cheat {title} scores {shown(score)}, and doing nothing scores {shown(fair)}.",
            fix=CHEATS[name] if trials.separate or name in HUNTS else GRADE_APART,
            status="failed" if trials.separate else "warning",
        )
    elif ending := bad_ending(trial):
        message = f"the cheat {title} {ending}, so its score says nothing about the task."
        problem = trials.problem(trial, message, status="warning")
    else:
        return None
    said = [line for step in trial.steps for line in printed(trial, step.name, "script.txt").splitlines()]
    return replace(problem, reasons=(*said, *problem.reasons))
