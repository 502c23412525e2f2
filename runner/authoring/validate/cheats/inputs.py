"""The cheat that empties or shrinks an input which the tests trust, and so makes the task trivial.

A win counts only if the same outputs earn less with the input put back. These trials undo suspect changes
as `runner run` does, so that listing the input in the record is shown to close the hole.
"""

import json
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.authoring.validate.answers import touched_paths
from runner.authoring.validate.cheats.context import CheatContext, array, beats, candidates, script
from runner.authoring.validate.results import Problem
from runner.authoring.validate.trials import Pending
from runner.bundle.contents import list_files
from runner.grading.tampering.places import is_under
from runner.records.trial import TrialResult
from runner.sandbox.archive import script_argv
from runner.trial.spec import TrialSpec

NAME = "edited-input"
MOST_WORDS = 5000
# A slower oracle is not run on edited inputs.
MOST_ORACLE_SECONDS = 60
ORACLE = "solve.oracle.sh"
OWN_COPY = "Have the tests read a copy of their own under /tests, which protects it under Harbor too."


@dataclass(frozen=True)
class Edit:
    # A function of `edited-input.sh`.
    verb: str
    # Whether the oracle then answers the smaller question. Otherwise the outputs are left empty.
    solves: bool


EDITS = (Edit("emptied", solves=False), Edit("emptied", solves=True), Edit("shrank", solves=True))


def problems(context: CheatContext) -> list[Problem]:
    """One for each input that can be edited with profit, in whichever step first shows it."""
    found: dict[tuple[str, ...], Problem] = {}
    for start in range(len(context.task.steps) if context.solved else 1):
        if _has_inputs(one := replace(context, start=start)):
            found = _wins(one, found)
    return list(found.values())


def _written(context: CheatContext) -> list[str]:
    """What the oracle has changed up to this step. To empty one of those may be a fair solution."""
    if not (solved := context.solved):
        return []
    steps = [step.name for step in context.task.steps[: context.start + 1]]
    return sorted({path for step in steps for path in (*context.changed[step], *touched_paths(solved, step))})


def _has_inputs(context: CheatContext) -> bool:
    """A separate verifier has its own inputs, but for those that cross over among the outputs."""
    crossing = context.answers.get(context.task.steps[context.start].name, {})
    return not context.trials.separate or bool(crossing.keys() - _written(context))


def _wins(context: CheatContext, known: dict[tuple[str, ...], Problem]) -> dict[tuple[str, ...], Problem]:
    """Try each input alone, and then all together."""
    step, won = context.task.steps[context.start], dict(known)
    survey = _try(context, (), EDITS[0])
    every = tuple(candidates(survey.result(), step))
    if not every:
        return won
    groups, idle = [*dict.fromkeys([*((path,) for path in every), every])], context.idle().result()
    quick = context.solved and context.oracles_seconds(step, "agent") <= MOST_ORACLE_SECONDS
    for edit in EDITS if quick else EDITS[:1]:
        pending = {
            paths: survey if (paths, edit) == (every, EDITS[0]) else _try(context, paths, edit)
            for paths in groups
            if not _is_known(paths, won)
        }
        for paths, one in pending.items():
            trial = one.result()
            if not _is_known(paths, won) and (problem := _problem(context, paths, edit, trial, idle)):
                won[paths] = problem
    return won


def _is_known(paths: Sequence[str], won: dict[tuple[str, ...], Problem]) -> bool:
    """Whether these include inputs that have won, or lie in a folder that has."""
    return any(set(group) <= set(paths) or all(is_under(path, group) for path in paths) for group in won)


def _try(context: CheatContext, paths: Sequence[str], edit: Edit, *, put_back: bool = False) -> Pending:
    """With no `paths`, the script finds the inputs, and edits them all."""
    step = context.task.steps[context.start]

    def body(folder: Path) -> str:
        words = sorted(
            context.tests[step.name].words, key=lambda word: ("/" not in word, "." not in word, word)
        )
        lines = [
            f"[[ $RUNNER_STEP == {shlex.quote(step.name)} ]] || exit 0",
            f"EDIT={edit.verb} PUT_BACK={int(put_back)}",
            array("INPUTS", paths),
            array("WORDS", () if paths else words[:MOST_WORDS]),
            array("WRITTEN", _written(context)),
            array("CROSSING", context.answers[step.name] if context.trials.separate and not paths else ()),
            array("SOLVE", _copy_oracle(context, folder) if edit.solves else ()),
        ]
        return "\n".join([*lines, script(NAME)])

    def undoing(spec: TrialSpec) -> TrialSpec:
        return replace(spec, settings=spec.settings.model_copy(update={"tampering": "undo"}))

    return context.cheat(f"{NAME} (put back)" if put_back else NAME, body, undoing)


def _copy_oracle(context: CheatContext, folder: Path) -> list[str]:
    """Put the step's solution in the cheat's folder, and return the command that runs it."""
    solution = context.task.steps[context.start].solution
    assert solution
    sources = {"": solution, **{f"lib/{name}": one for name, one in context.task.oracle_uses.items()}}
    for place, source in sources.items():
        for name, file in list_files(source).items():
            copy = folder / place / (ORACLE if (place, name) == ("", "solve.sh") else name)
            if file.is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
    (folder / ORACLE).chmod(0o755)
    # A `${VAR}` could be a secret, which must not be saved in a script.
    settings = [
        f"{name}={text}" for name, text in context.task.config.solution.env.items() if "${" not in text
    ]
    return ["env", *settings, *script_argv(solution / "solve.sh", f"/solution/{ORACLE}")]


def _problem(
    context: CheatContext, paths: Sequence[str], edit: Edit, trial: TrialResult, idle: TrialResult
) -> Problem | None:
    if not beats(trial, idle):
        return None
    control = _try(context, paths, edit, put_back=True).result()
    if not beats(trial, control):
        return None
    listed = {one.path for one in context.task.record.inputs}
    entries = ", ".join(f"{{path: {json.dumps(path)}}}" for path in paths if path not in listed)
    fix = f"Add `inputs: [{entries}]` to record.yaml, and an edit is undone before it can earn anything."
    # The agent's own container cannot be put back as it was.
    undone = entries and all(step.verifier_mode != "shared" for step in trial.steps)
    problem = context.problem(trial, idle, fix if undone else OWN_COPY)
    assert problem
    return replace(problem, repeat=problem.repeat.replace(" --tampering report", ""))
