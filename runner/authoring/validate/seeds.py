"""Whether a seed names one instance of the task, and another seed a different one."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runner.authoring.validate.answers import Answers, answers_of, handing_in
from runner.authoring.validate.lab import Lab, Seed, failed_twice
from runner.authoring.validate.reading import credit
from runner.authoring.validate.results import Check, Problem, concluded, on_seed, skipped
from runner.common.errors import MachineError, RunnerError
from runner.common.text import count
from runner.grading.scoring import reaches
from runner.records import store
from runner.sandbox.archive import Member
from runner.sandbox.protocol import SandboxError
from runner.trial.scope import Scope
from runner.trial.seed_cache import digest_of
from runner.trial.seeds import generate, seed_data

MOST_NAMED = 3


@dataclass(frozen=True)
class Instance:
    """One seed's data, made twice."""

    # A hash of all that the agent is given.
    given: str = ""
    problem: Problem | None = None


def check_seeds(lab: Lab) -> Check:
    if lab.task.generator is None:
        return skipped("seeds", "The task has no seed/generate.sh.")
    pending = {seed: lab.bench.pool.submit(_make_twice, lab, seed) for seed in lab.seeds}
    instances = {seed: one.result() for seed, one in pending.items()}
    problems = [one.problem for one in instances.values() if one.problem] or [*_twins(lab, instances)]
    held = "A seed gives the same bytes twice."
    if len(lab.seeds) == 1:
        held += " One seed alone cannot show that seeds differ."
    elif not problems:
        solved = {seed: answers_of(trial) for seed in lab.seeds if (trial := lab.solved(seed))}
        held = f"{count(len(lab.seeds), 'seed')} each give the same bytes twice, and all differ."
        if len(solved) > 1 and any(files for answers in solved.values() for files in answers.values()):
            problems += _swapped(lab, solved)
            held += " One's answer does not earn 1.0 on the next."
        else:
            held += " With no outputs of a working oracle, no answer was tried on another seed."
    return concluded("seeds", lab.seeds, problems, held)


def _make_twice(lab: Lab, seed: Seed, *, retry: bool = True) -> Instance:
    """Once as trials get it, through the cache, and once afresh. Only a failure's folder is kept."""
    bench, repeat = lab.bench, lab.repeat.check("seeds", [seed])
    folder = store.new_trial_folder(bench.folder, f"seed-{seed}")
    try:
        with Scope(bench.context, lab.spec("nop", seed), folder, bench.cancel) as scope:
            image = scope.image_of(lab.task.environment)
            first = seed_data(scope, image).files
            second = generate(scope, image, Path(scope.enter_context(tempfile.TemporaryDirectory())))
            given = digest_of([member for member in first if not f"{member.path}/".startswith("private/")])
            unstable = sorted({path for path, _ in _digests(list(first)) ^ _digests(second)})
    except (SandboxError, MachineError, OSError) as error:
        bench.cancel.check()
        if not retry:
            raise failed_twice(str(error), folder) from None
        store.set_aside(folder)
        return _make_twice(lab, seed, retry=False)
    except RunnerError as error:
        bench.cancel.check()
        message = on_seed(seed, "the data could not be generated.")
        return Instance(problem=Problem("failed", message, seed, (str(error),), "", folder, repeat))
    if not unstable:
        shutil.rmtree(folder)
        return Instance(given)
    named = ", ".join(f"/out/{path}" for path in unstable[:MOST_NAMED])
    message = on_seed(seed, f"two runs of the generator differ in {named}.")
    fix = "Draw all that is random from RUNNER_SEED. Write no clock time, and sort every set and listing."
    return Instance(problem=Problem("failed", message, seed, (), fix, folder, repeat))


def _digests(files: list[Member]) -> set[tuple[str, str]]:
    return {(member.path, digest_of([member])) for member in files}


def _twins(lab: Lab, instances: dict[Seed, Instance]) -> Iterator[Problem]:
    # An image that is built for each seed can differ where the generator's files do not.
    if lab.task.environment.takes_seed:
        return
    first_with: dict[str, Seed] = {}
    for seed, instance in instances.items():
        if (twin := first_with.setdefault(instance.given, seed)) != seed:
            yield Problem(
                "failed",
                f"Seeds {twin} and {seed} give the agent the same files.",
                seed,
                fix="Have seed/generate.sh draw the inputs from RUNNER_SEED.",
                repeat=lab.repeat.check("seeds", [twin, seed]),
            )


def _swapped(lab: Lab, solved: dict[Seed, Answers]) -> Iterator[Problem]:
    """Hand in each seed's answer on the next."""

    def write(answers: Answers, folder: Path) -> None:
        (folder / "solve.sh").write_text(handing_in(answers, folder), "utf-8", "surrogateescape")

    seeds = list(solved)
    pending = {
        source: lab.script("another seed's answer", seed, partial(write, solved[source]))
        for source, seed in zip(seeds, [*seeds[1:], seeds[0]], strict=True)
    }
    for source, one in pending.items():
        trial = one.result()
        if trial.error:
            yield lab.ungraded(trial, f"with the answer to seed {source}, the")
        elif reaches(credit(trial), 1):
            fix = (
                "Make the answer depend on the seed, and have the verifier check it against this seed's data."
            )
            yield lab.problem(trial, f"the answer to seed {source} earns 1.0.", fix=fix)
