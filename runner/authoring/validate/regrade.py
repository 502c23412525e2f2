"""Whether the same outputs always get the same rewards."""

import math
from collections.abc import Iterator
from dataclasses import replace

from runner.authoring.validate.reading import shown
from runner.authoring.validate.results import Check, Problem, concluded, skipped
from runner.authoring.validate.trials import NeedsOracle, TaskTrials
from runner.common.limits import TOLERANCE
from runner.common.text import count
from runner.records.trial import TrialResult

# The oracle's outputs are graded again at least this often, however few seeds there are.
LEAST_REPEATS = 4
FIX = "Take the clock, the network, unseeded randomness and the order of sets out of the verifier."


def why_not_regraded(trials: TaskTrials) -> str | None:
    """Why the tests cannot be run again on saved outputs, if they cannot."""
    if all(step.only_judged for step in trials.task.steps):
        return "The task has only a judge, which the check judge tries."
    if not trials.separate:
        return "The task is not graded in separate mode, so its saved outputs are not all that is graded."
    return None


def check_regrade(trials: TaskTrials) -> Check:
    if reason := why_not_regraded(trials):
        return skipped("regrade", reason)
    if not trials.has_solution:
        raise NeedsOracle("There is no solution, and so there are no outputs to grade again.")
    # Noise that full marks hide can show in a partial score, so the traps' outputs are graded again too.
    others = ["nop", *(f"trap:{trap.name}" for trap in trials.traps)]
    wanted = [
        (trials.trial("oracle", seed), math.ceil(LEAST_REPEATS / len(trials.seeds))) for seed in trials.seeds
    ]
    wanted += [(trials.trial(agent, trials.seeds[0]), 1) for agent in others]
    if all(pending.result().error for pending, _ in wanted[: len(trials.seeds)]):
        raise NeedsOracle("No trial of the oracle was graded, so none can be graded again.")
    replays = [
        (saved, [trials.replay(f"regrade:{saved.agent}", saved, number + 1) for number in range(times)])
        for pending, times in wanted
        if not (saved := pending.result()).error
    ]
    problems = []
    for saved, again in replays:
        found = [_problem(trials, saved, pending.result()) for pending in again]
        problems += [problem for problem in found if problem][:1]
    total = sum(len(again) for _, again in replays)
    seeds = dict.fromkeys(saved.seed for saved, _ in replays)
    return concluded("regrade", seeds, problems, f"{count(total, 'regrade')} gave the same rewards.")


def _problem(trials: TaskTrials, saved: TrialResult, again: TrialResult) -> Problem | None:
    differences, repeat = tuple(_differences(saved, again)), trials.repeat.check("regrade", [saved.seed])
    if again.error:
        problem = trials.ungraded(again, f"graded again, {saved.agent}'s", verifier_fix=FIX, repeat=repeat)
    elif differences:
        message = f"the outputs of {saved.agent} get other rewards when they are graded again."
        problem = trials.problem(again, message, fix=FIX, repeat=repeat)
    else:
        return None
    return replace(problem, reasons=(*differences, f"The first grading is in {saved.dir}", *problem.reasons))


def _differences(first: TrialResult, second: TrialResult) -> Iterator[str]:
    for before, after in zip(first.steps, second.steps, strict=True):
        if before.status == after.status == "graded":
            for key in {**before.rewards, **after.rewards}:
                old, new = before.rewards.get(key), after.rewards.get(key)
                if old is None or new is None or abs(old - new) > TOLERANCE:
                    where = f"{before.name}: " if len(first.steps) > 1 else ""
                    yield f"{where}{key} was {shown(old)}, and then {shown(new)}."
