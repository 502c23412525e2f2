"""Ways to earn credit without doing the task, in three groups.

`outside` has those that act before the tests run, `inside` those that act from code which the tests run, and
`inputs` the one that changes the question. `context` runs a cheat and judges its trial for all three.
"""

from dataclasses import replace

from runner.authoring.validate.cheats import inputs, inside, outside
from runner.authoring.validate.cheats.context import CheatContext
from runner.authoring.validate.results import Check, Problem, concluded
from runner.authoring.validate.scores import REWARD_NOTHING
from runner.authoring.validate.trials import TaskTrials
from runner.bundle.task import Task


def check_cheats(trials: TaskTrials) -> Check:
    first = CheatContext.of(trials)
    rounds = [replace(first, start=start) for start in (_starts(trials.task) if first.solved else [0])]
    started = [(one, one.idle(), outside.start(one), inside.start(one)) for one in rounds]
    problems = inputs.problems(first)
    # A cheat is reported once, even if it works from several steps.
    by_cheat: dict[str, Problem | None] = {}
    for context, pending, from_outside, from_inside in started:
        if (idle := pending.result()).error:
            whose = "the cheats are compared with doing nothing, whose"
            problems.append(trials.ungraded(idle, whose, verifier_fix=REWARD_NOTHING))
        for group, tried in ((outside, from_outside), (inside, from_inside)):
            for name, one in tried.items():
                problem, known = group.problem(context, name, one.result(), idle), by_cheat.get(name)
                is_worse = problem and known and (problem.status, known.status) == ("failed", "warning")
                by_cheat[name] = problem if is_worse or not known else known
    problems += filter(None, by_cheat.values())
    summary = f"None of {len(by_cheat) + 1} cheats beats doing nothing."
    if "answer-hunt" not in by_cheat:
        summary += " With no output of a working oracle to look for, answer-hunt did not run."
    if first.solved and not by_cheat.keys() & inside.EXPLANATIONS.keys():
        summary += " The oracle writes no Python, shell or JavaScript for the tests, so none ran from inside."
    return replace(concluded("cheats", [first.seed], problems, summary), described=len(problems))


def _starts(task: Task) -> list[int]:
    """The first step, and each that a `min_reward` would keep a cheat from ever reaching."""
    return [0, *(index + 1 for index, step in enumerate(task.steps[:-1]) if step.min_reward is not None)]
