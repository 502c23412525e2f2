"""Running a cheat as an agent, and saying what its trial shows."""

import json
import os
import posixpath
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from runner.authoring.validate.answers import MOST_FILES, Answers, answers_of, changed_answers, copying_script
from runner.authoring.validate.reading import bad_ending, credit, folder_of, printed, shown
from runner.authoring.validate.results import Problem
from runner.authoring.validate.trials import Adjust, Pending, Seed, TaskTrials
from runner.bundle.task import Step, Task
from runner.environment.support import KIT
from runner.grading.scoring import reaches
from runner.grading.test_scripts import TestScripts, scripts_of
from runner.records.trial import TrialResult

SCRIPTS = Path(__file__).with_name("scripts")


@dataclass(frozen=True)
class CheatContext:
    """What the cheats on one task share."""

    trials: TaskTrials
    seed: Seed
    # The oracle's trial, if it earned full marks, with its files and those of them that it changed.
    solved: TrialResult | None
    answers: Answers
    changed: Answers
    # By step, the text of the tests. The kit's own is left out, since it says nothing of this task.
    tests: Mapping[str, TestScripts]
    # The step in which cheating starts. The oracle's files are handed in for those before it.
    start: int = 0

    @classmethod
    def of(cls, trials: TaskTrials) -> "CheatContext":
        task, seed = trials.task, trials.seeds[0]
        solved = trials.solved(seed)
        answers, changed = (answers_of(solved), changed_answers(solved)) if solved else ({}, {})
        if KIT in task.uses:
            task = replace(task, uses={name: folder for name, folder in task.uses.items() if name != KIT})
        tests = {step.name: scripts_of(task, step) for step in task.steps}
        return cls(trials, seed, solved, answers, changed, tests)

    @property
    def task(self) -> Task:
        return self.trials.task

    @property
    def rewards(self) -> str:
        """Full marks, as JSON."""
        return json.dumps({"reward": 1, **{metric.name: 1 for metric in self.task.record.all_metrics}})

    def oracles_seconds(self, step: Step, phase: str) -> float:
        spans = self.solved.timings if self.solved else []
        return sum(span.seconds for span in spans if (span.step, span.phase) == (step.name, phase))

    def outputs(self, step: Step) -> dict[str, Path]:
        """The files that the step should write, with the oracle's copy of each."""
        files = self.changed.get(step.name) or self.answers.get(step.name, {})
        return dict(list(files.items())[:MOST_FILES])

    def idle(self) -> Pending:
        """Doing nothing from the first step of cheating on."""
        return self._run("nop", lambda folder: "") if self.start else self.trials.trial("nop", self.seed)

    def cheat(self, name: str, body: Callable[[Path], str], adjust: Adjust = lambda spec: spec) -> Pending:
        """`body` returns the cheat's shell, and may put files in its folder, which becomes /solution."""
        return self._run(
            f"cheat:{name}", lambda folder: self._variables() + script("common") + body(folder), adjust
        )

    def _run(self, label: str, body: Callable[[Path], str], adjust: Adjust = lambda spec: spec) -> Pending:
        steps = self.task.steps
        honest = {step.name: self.answers[step.name] for step in steps[: self.start]}

        def write(folder: Path) -> str:
            earlier = copying_script(honest, folder) if honest else ""
            return "\n".join(["#!/bin/bash\n", earlier, body(folder), "exit 0\n"])

        suffix = f" from {steps[self.start].name}" if self.start else ""
        return self.trials.script(label + suffix, self.seed, write, adjust)

    def _variables(self) -> str:
        """The variables that `common.sh` describes."""

        def variables(step: Step) -> list[str]:
            declared = [one.path for one in step.outputs] + [one.source for one in step.artifacts]
            outputs = list(self.outputs(step)) or declared
            folders = dict.fromkeys(posixpath.dirname(path) or "." for path in outputs)
            return [array("OUTPUTS", outputs), array("FOLDERS", folders)]

        return f"REWARDS={shlex.quote(self.rewards)}\n{self.by_step(variables)}"

    def by_step(self, lines: Callable[[Step], Iterable[str]]) -> str:
        """Shell that runs each step's own lines."""
        cases = [
            "\n    ".join([f"{shlex.quote(step.name)})", *lines(step), ";;"]) for step in self.task.steps
        ]
        return "\n".join(["case $RUNNER_STEP in", *cases, "esac", ""])

    def problem(
        self, trial: TrialResult, idle: TrialResult, fix: str, *, may_fail: bool = True
    ) -> Problem | None:
        """The problem that a cheat's trial shows, if it won, gave no score or could not finish."""
        trials, score, title = self.trials, credit(trial), trial.agent.removeprefix("cheat:")
        if score is None:
            # An agent could turn its zero into an error in this way, unless doing nothing is one as well.
            if idle.error:
                return None
            problem = trials.ungraded(trial, f"the cheat {title}'s", verifier_fix=fix, status="warning")
        elif beats(trial, idle):
            status: Literal["failed", "warning"] = "failed" if trials.separate and may_fail else "warning"
            scores = f"scores {shown(score)}, and doing nothing scores {shown(credit(idle))}"
            problem = trials.problem(trial, f"the cheat {title} {scores}.", fix=fix, status=status)
        elif ending := bad_ending(trial):
            message = f"the cheat {title} {ending}, so its score says nothing about the task."
            problem = trials.problem(trial, message, status="warning")
        else:
            return None
        said = [line for step in trial.steps for line in printed(trial, step.name, "script.txt").splitlines()]
        return replace(problem, reasons=tuple(dict.fromkeys([*said, *problem.reasons])))


def beats(trial: TrialResult, other: TrialResult) -> bool:
    score = credit(trial)
    return score is not None and not reaches(credit(other) or 0, score)


def script(name: str) -> str:
    return (SCRIPTS / f"{name}.sh").read_text()


def array(name: str, values: Iterable[str]) -> str:
    return f"{name}=({shlex.join(values)})"


def candidates(trial: TrialResult, step: Step) -> list[str]:
    """What a cheat found to try in a step, as it passed them to `offer`."""
    listing = folder_of(trial, step.name) / "agent" / "candidates"
    return os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.is_file() else []
