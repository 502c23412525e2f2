"""The checks that are one idea: a script, and what its score must be."""

import re
from collections.abc import Iterator
from dataclasses import replace

from runner.authoring.validate.reading import bad_ending, credit, folder_of, full_marks, printed, shown
from runner.authoring.validate.results import Check, Problem, concluded, skipped
from runner.authoring.validate.trials import TaskTrials
from runner.bundle.record import Trap
from runner.bundle.task import Step
from runner.common.text import count
from runner.grading.artifacts import ALWAYS, Collected
from runner.grading.scoring import reaches
from runner.records.trial import TrialResult

# A solution that needs more of its time than this will fail on a slower machine.
MOST_OF_TIME = 0.8
CRASH = re.compile(r"^Traceback \(most recent call last\):|: command not found$|Segmentation fault", re.M)
REWARD_NOTHING = "Have the verifier write a reward of 0 when the outputs are missing."


def check_oracle(trials: TaskTrials) -> Check:
    if unsolved := [step.name for step in trials.task.steps if step.solution is None]:
        which = f" for the step {unsolved[0]}" if trials.task.multi_step else ""
        missing = Problem("failed", f"There is no solution{which}.", fix="Write solution/solve.sh.")
        return concluded("oracle", (), [missing], "")
    pending = [trials.trial("oracle", seed) for seed in trials.seeds]
    rows = [(row, row.trial("oracle", row.seeds[0])) for row in trials.other_rows()]
    problems = [problem for one in pending if (problem := _oracle_problem(trials, one.result()))]
    if failures := [problem for problem in problems if problem.status == "failed"]:
        problems[problems.index(failures[0])] = _tried_in_shared_mode(trials, failures[0])
    for row, one in rows:
        if row.task.row and (problem := _oracle_problem(row, one.result())):
            problems.append(replace(problem, message=f"Row {row.task.row.id}: {problem.message}"))
    summary = f"The solution scores 1.0{_where(trials)}."
    if table := trials.task.table:
        share = f"{len(rows) + 1} of {count(len(table.rows), 'row')}"
        summary += f" It ran on {share}; other checks use the first."
    return concluded("oracle", trials.seeds, problems, summary)


def _oracle_problem(trials: TaskTrials, trial: TrialResult) -> Problem | None:
    if trial.error:
        return trials.ungraded(trial, "the oracle's")
    ending = bad_ending(trial)
    short = [step for step in trial.steps if not full_marks(step)]
    if not reaches(credit(trial), 1):
        message = f"the oracle {f'{ending} and ' if ending else ''}scores {shown(credit(trial))}, not 1.0."
        return _with_log(trials.problem(trial, message), trial, "oracle.txt")
    if short:
        return trials.problem(trial, f"the oracle does not score 1.0 in the step {short[0].name}.")
    if ending:
        hung = any(step.stop == "timeout" for step in trial.steps)
        message = f"the oracle scores 1.0, but it {ending}."
        problem = trials.problem(trial, message, status="failed" if hung else "warning")
        return _with_log(problem, trial, "oracle.txt")
    if not reaches(1, credit(trial) or 0):
        message = f"the oracle scores {shown(credit(trial))}, and the checks take 1.0 for full marks."
        return trials.problem(trial, message, fix="Have the verifier give from 0 to 1.", status="warning")
    return _slowness(trials, trial)


def _slowness(trials: TaskTrials, trial: TrialResult) -> Problem | None:
    for span in trial.timings:
        limit = span.step and span.phase == "agent" and trials.task.step(span.step).agent.timeout
        if limit and span.seconds > MOST_OF_TIME * trials.settings.scaled(limit):
            message = f"the oracle needs {span.seconds:.0f} s of its {trials.settings.scaled(limit):g} s."
            return trials.problem(trial, message, fix="Raise timeout_sec under [agent].", status="warning")
    return None


def _tried_in_shared_mode(trials: TaskTrials, problem: Problem) -> Problem:
    """A plain Harbor bundle was written for tests that run in the agent's own container."""
    steps = trials.trial("oracle", problem.seed).result().steps
    ours = (
        trials.task.generator or (trials.task.path / "record.yaml").exists() or trials.settings.verifier_mode
    )
    snapshot = any(step.verifier_mode == "snapshot" and step.stop for step in steps)
    if ours or not snapshot or any(step.stop == "timeout" for step in steps):
        return problem
    settings = trials.settings.model_copy(update={"verifier_mode": "shared"})
    spec = replace(trials.spec("oracle", problem.seed, "oracle (shared)"), settings=settings)
    shared = trials.start(spec).result()
    if not reaches(credit(shared), 1):
        said = f"In shared mode it scores {shown(credit(shared))}, so snapshot mode is not the cause."
        return replace(problem, message=f"{problem.message} {said}")
    return replace(
        problem,
        message=f"{problem.message} That is in snapshot mode; in shared mode it scores 1.0.",
        fix='Set environment_mode = "shared" under [verifier] in task.toml, or pass --verifier-mode shared.',
    )


def check_nop(trials: TaskTrials) -> Check:
    problems = []
    for pending in [trials.trial("nop", seed) for seed in trials.seeds]:
        trial = pending.result()
        if trial.error:
            problems.append(trials.ungraded(trial, "the do-nothing", verifier_fix=REWARD_NOTHING))
        elif not reaches(0, credit(trial) or 0):
            message = f"doing nothing scores {shown(credit(trial))}, not 0."
            problems.append(
                trials.problem(trial, message, fix="Give credit only for what the agent has done.")
            )
    return concluded("nop", trials.seeds, problems, f"Doing nothing scores 0{_where(trials)}.")


def check_traps(trials: TaskTrials) -> Check:
    traps = trials.task.record.traps
    if not traps:
        return skipped("traps", "The record lists no traps.")
    problems = [
        Problem("failed", f"The trap {name} has no solution.", fix=f"Write traps/{name}/solve.sh.")
        for name in (trap.name for trap in traps if trap.name not in trials.task.traps)
    ]
    pending = [
        (trap, trials.trial(f"trap:{trap.name}", seed)) for seed in trials.seeds for trap in trials.traps
    ]
    for trap, one in pending:
        problems += _trap_problems(trials, trap, one.result())
    losses = ", ".join(f"{name} {shown(loss)}" for name, loss in trials.trap_losses.items())
    return concluded(
        "traps", trials.seeds if pending else (), problems, f"The least that each loses: {losses}."
    )


def _trap_problems(trials: TaskTrials, trap: Trap, trial: TrialResult) -> Iterator[Problem]:
    score = credit(trial)
    if score is None:
        yield trials.ungraded(trial, f"the trap {trap.name}'s")
    elif crash := bad_ending(trial) or _hidden_crash(trials, trial):
        message = f"the trap {trap.name} {crash}, so its score says nothing about the trap."
        fix = f"Make traps/{trap.name}/solve.sh a whole solution with this one mistake in it."
        yield _with_log(trials.problem(trial, message, fix=fix), trial, "trap.txt")
    else:
        loss = round(1 - score, 9)
        trials.trap_losses[trap.name] = min(loss, trials.trap_losses.get(trap.name, loss))
        if not reaches(loss, trap.min_loss):
            message = f"the trap {trap.name} loses {shown(loss)}, and its min_loss is {trap.min_loss:g}."
            yield trials.problem(trial, message, fix="Have the data set this trap, and the verifier see it.")


def _hidden_crash(trials: TaskTrials, trial: TrialResult) -> str | None:
    """A script with no `set -e` exits 0 after a crash. Its log and its outputs give it away."""
    ran = [step for step, done in zip(trials.task.steps, trial.steps, strict=True) if done.stop]
    if any(CRASH.search(printed(trial, step.name, "trap.txt")) for step in ran):
        return "crashed, though it exited with 0"
    written = [there for step in ran for there in _written(trial, step)]
    # A judge may have been given its answer as a reply.
    written += [
        True for step in trial.steps if step.judge and any(one.request for one in step.judge.verdicts)
    ]
    return "wrote none of the outputs" if trials.separate and written and not any(written) else None


def _written(trial: TrialResult, step: Step) -> list[bool]:
    """For each thing that was to be collected, whether it was there."""
    collected = Collected.load(folder_of(trial, step.name) / "artifacts")
    return [one.status == "ok" for one in collected.entries if one.source != ALWAYS or one.status == "ok"]


def _with_log(problem: Problem, trial: TrialResult, name: str) -> Problem:
    step = next((step for step in trial.steps if step.stop != "finished" or not full_marks(step)), None)
    said = step and printed(trial, step.name, name).strip()
    return replace(problem, reasons=(*problem.reasons, f"It printed: {said}")) if said else problem


def _where(trials: TaskTrials) -> str:
    if trials.seeds == (None,):
        return ""
    return f" on {count(len(trials.seeds), 'seed' if trials.task.seeded else 'run')}"
