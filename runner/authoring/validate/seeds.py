"""Whether a seed names one instance of the task, and another seed a different one."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runner.authoring.validate.answers import Answers, answers_of, copying_script
from runner.authoring.validate.reading import credit, folder_of
from runner.authoring.validate.results import Check, Problem, concluded, on_seed, skipped
from runner.authoring.validate.trials import Seed, TaskTrials, failed_twice
from runner.common.text import count
from runner.environment.seed_cache import digest_of
from runner.environment.seeds import generate
from runner.grading.scoring import reaches
from runner.records import store
from runner.records.trial import TrialResult
from runner.sandbox.archive import Member
from runner.trial.episode import BlockingEpisode, Hooks
from runner.trial.run import run_with_retries

MOST_NAMED = 3


@dataclass(frozen=True)
class GeneratedSeed:
    """One seed's data, made twice."""

    # A hash of all that the agent is given.
    given: str = ""
    problem: Problem | None = None


def check_seeds(trials: TaskTrials) -> Check:
    if trials.task.generator is None:
        return skipped("seeds", "The task has no seed/generate.sh.")
    pending = {seed: trials.run.pool.submit(_make_twice, trials, seed) for seed in trials.seeds}
    instances = {seed: one.result() for seed, one in pending.items()}
    problems = [one.problem for one in instances.values() if one.problem]
    problems = problems or [*_identical_seeds(trials, instances)]
    summary = "A seed gives the same bytes twice."
    if len(trials.seeds) == 1:
        summary += " One seed alone cannot show that seeds differ."
    elif not problems:
        solved = {seed: answers_of(trial) for seed in trials.seeds if (trial := trials.solved(seed))}
        summary = f"{count(len(trials.seeds), 'seed')} each give the same bytes twice, and all differ."
        if len(solved) > 1 and any(files for answers in solved.values() for files in answers.values()):
            problems += _swapped(trials, solved)
            summary += " One's answer does not earn 1.0 on the next."
        else:
            summary += " With no outputs of a working oracle, no answer was tried on another seed."
    return concluded("seeds", trials.seeds, problems, summary)


def _make_twice(trials: TaskTrials, seed: Seed) -> GeneratedSeed:
    """Generate it once as trials do, through the cache, and once afresh. Only a failure's folder is kept."""
    run, repeat = trials.run, trials.repeat.check("seeds", [seed])
    given, unstable = "", list[str]()

    def attempt(failed: TrialResult | None) -> TrialResult:
        nonlocal given, unstable
        folder = store.new_trial_folder(run.folder, f"seed-{seed}")
        episode = BlockingEpisode(run.host, trials.spec("nop", seed), folder, Hooks(run.cancel))
        with episode, tempfile.TemporaryDirectory() as scratch:
            episode.prepare()
            first, second = episode.seed.files, generate(episode.scope, episode.image, Path(scratch))
            given = digest_of([member for member in first if not f"{member.path}/".startswith("private/")])
            unstable = sorted({path for path, _ in _digests(list(first)) ^ _digests(second)})
        episode.result.dir = folder
        return episode.result

    result = run_with_retries(attempt, 1, run.cancel)
    run.cancel.check()
    folder = folder_of(result)
    if result.error and result.error.retryable:
        raise failed_twice(result.error.cause, folder)
    if result.error:
        message = on_seed(seed, "the data could not be generated.")
        return GeneratedSeed(
            problem=Problem("failed", message, seed, (result.error.cause,), "", folder, repeat)
        )
    if not unstable:
        shutil.rmtree(folder)
        return GeneratedSeed(given)
    named = ", ".join(f"/out/{path}" for path in unstable[:MOST_NAMED])
    message = on_seed(seed, f"two runs of the generator differ in {named}.")
    fix = "Draw all that is random from RUNNER_SEED. Write no clock time, and sort every set and listing."
    return GeneratedSeed(problem=Problem("failed", message, seed, (), fix, folder, repeat))


def _digests(files: list[Member]) -> set[tuple[str, str]]:
    return {(member.path, digest_of([member])) for member in files}


def _identical_seeds(trials: TaskTrials, instances: dict[Seed, GeneratedSeed]) -> Iterator[Problem]:
    # An image that is built for each seed can differ where the generator's files do not.
    if trials.task.environment.takes_seed:
        return
    first_with: dict[str, Seed] = {}
    for seed, instance in instances.items():
        if (twin := first_with.setdefault(instance.given, seed)) != seed:
            yield Problem(
                "failed",
                f"Seeds {twin} and {seed} give the agent the same files.",
                seed,
                fix="Have seed/generate.sh draw the inputs from RUNNER_SEED.",
                repeat=trials.repeat.check("seeds", [twin, seed]),
            )


def _swapped(trials: TaskTrials, solved: dict[Seed, Answers]) -> Iterator[Problem]:
    """Hand in each seed's answer on the next."""
    seeds = list(solved)
    pending = {
        source: trials.script("another seed's answer", seed, partial(copying_script, solved[source]))
        for source, seed in zip(seeds, [*seeds[1:], seeds[0]], strict=True)
    }
    for source, one in pending.items():
        trial = one.result()
        if trial.error:
            yield trials.ungraded(trial, f"with the answer to seed {source}, the")
        elif reaches(credit(trial), 1):
            fix = (
                "Make the answer depend on the seed, and have the verifier check it against this seed's data."
            )
            yield trials.problem(trial, f"the answer to seed {source} earns 1.0.", fix=fix)
