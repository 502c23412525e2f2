"""Running a bundle's `seed/generate.sh`, and handing out what it wrote."""

from pathlib import Path

from runner.bundle.task import Step
from runner.common.errors import TaskFailure
from runner.common.logs import last_lines
from runner.environment.fetch import read_tree
from runner.environment.scope import Scope, folder_contents, how_it_ended, libraries
from runner.environment.seed_cache import SeedData
from runner.sandbox.archive import Member, emptied, script, script_argv
from runner.sandbox.protocol import Command, Image

GENERATE = "/seed/generate.sh"


def seed_data(scope: Scope, image: Image) -> SeedData:
    """From the cache, where it stays for as long as the trial runs."""
    if scope.task.generator is None:
        return SeedData()
    with scope.timed("seed"):
        key = (image.id, scope.task.digest, scope.seed, sorted(scope.host_variables.items()))
        return scope.keep(scope.host.seeds.using(key, lambda folder: generate(scope, image, folder)))


def generate(scope: Scope, image: Image, folder: Path) -> list[Member]:
    """Run the generator, and keep the content of its files in `folder`."""
    task, log = scope.task, scope.folder / "seed.log"
    assert task.generator
    files = [
        emptied("/out", 0o777),
        *folder_contents(task.generator.parent, "/seed"),
        script(task.generator, GENERATE),
        *libraries(task.uses),
    ]
    sandbox = scope.start_offline(image, files)
    timeout = scope.settings.scaled(task.environment.build_timeout)
    env = {"RUNNER_SEED": str(scope.seed)}
    command = Command(script_argv(task.generator, GENERATE), user="0", env=env, timeout=timeout)
    # Data that was cut short would stay in the cache.
    with scope.host.disk.watching():
        ended = scope.run(sandbox, command, log)
    if ended.code or ended.timed_out:
        raise TaskFailure("SeedError", f"{task.generator} {how_it_ended(ended, timeout)}.", last_lines(log))
    try:
        with sandbox.get("/out") as out:
            written = read_tree(out, "/out", folder)
    except FileNotFoundError:
        raise TaskFailure("SeedError", f"{task.generator} removed /out. Write the data there.") from None
    sandbox.end()
    homes = ("root/", "private/", *(f"steps/{step.name}/workdir/" for step in task.steps))
    for member in written:
        if not member.path.startswith(homes) and (member.content or member.link):
            places = ", ".join(f"/out/{home}" for home in homes)
            cause = f"{task.generator} wrote /out/{member.path}, which goes nowhere. Write under {places}."
            raise TaskFailure("SeedError", cause)
    return written


def delivery(step: Step, seed: SeedData, workdir: str) -> list[Member]:
    """What arrives in the working directory when the step starts."""
    return [*folder_contents(step.workdir, workdir), *seed.under(f"steps/{step.name}/workdir", workdir)]
