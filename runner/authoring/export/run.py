"""Exporting a task seed by seed and row by row, and saying what the copies cannot keep."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomli_w

from runner.authoring.export.image import DOCKERFILE, environment_files
from runner.authoring.export.instance import AGENT, Instance, reads_history, reads_reply, stays_separate
from runner.authoring.export.settings import copy_name, settings_of
from runner.authoring.export.steps import step_files
from runner.authoring.export.writing import write_members
from runner.bundle.load import load_task
from runner.bundle.task import Task
from runner.common.cancel import Cancel
from runner.common.errors import InputError
from runner.environment.host import open_host
from runner.environment.scope import Scope
from runner.environment.seeds import seed_data
from runner.environment.settings import TrialSettings
from runner.sandbox.archive import Member, host_file
from runner.sandbox.protocol import Progress


def export_task(
    task: Task,
    folder: Path,
    seeds: Sequence[int] | None,
    backend: str | None,
    settings: TrialSettings,
    progress: Progress,
    rows: Sequence[str] = (),
) -> Iterator[Path]:
    """Write a bundle for each seed and row, and yield each once it is whole. Nothing is overwritten."""
    chosen: Sequence[int | None] = seeds or (task.record.seeds if task.seeded else [None])
    tasks = [task.for_row(row) for row in rows] or task.rows()
    places = {folder / copy_name(task.path.name, one, seed): (one, seed) for one in tasks for seed in chosen}
    _check(task, folder, list(places))
    with open_host(backend, settings, progress) as host:
        for place, (one, seed) in places.items():
            with (
                tempfile.TemporaryDirectory(prefix=".export-", dir=folder.resolve()) as scratch,
                Scope(host, one, seed, settings, Path(scratch), Cancel()) as scope,
            ):
                image = scope.image_of(task.environment)
                draft = Path(scratch, "bundle")
                write_members(_members(Instance(one, seed, image, seed_data(scope, image))), draft)
                try:
                    load_task(draft)
                except InputError as error:
                    cause = str(error).replace(str(draft), str(place))
                    raise InputError(f"{task.path} cannot be written as a plain bundle: {cause}") from None
                draft.rename(place)
            yield place


def _check(task: Task, folder: Path, places: list[Path]) -> None:
    if task.record.judge:
        raise InputError(
            f"{task.path} cannot be exported, since it has a judge. That runs on the host, and a plain "
            "bundle could only call a model from inside the sandbox, with a key and a network. Run it with "
            "runner, or replace the criteria with tests."
        )
    for step in task.steps:
        task.verifier_mode(step)
    if folder.resolve().is_relative_to(task.path):
        raise InputError(
            f"{folder} is inside the task, which exporting would change. Choose another with -o."
        )
    if taken := [place for place in places if place.exists() or place.is_symlink()]:
        raise InputError(f"{taken[0]} exists. Remove it, or choose another folder with -o.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}. Choose another with -o.") from None


def _members(instance: Instance) -> Iterator[Member]:
    task, environment = instance.task, environment_files(instance)
    yield from environment
    yield from step_files(instance)
    drop_image = not task.environment.dockerfile and any(
        member.path == DOCKERFILE and isinstance(member.content, bytes) for member in environment
    )
    yield Member("task.toml", tomli_w.dumps(settings_of(instance, drop_image=drop_image)).encode(), 0o644)
    for name in ("README.md", "LICENSE", "trajectory.json"):
        if (task.path / name).is_file() and not (task.path / name).is_symlink():
            yield host_file(task.path / name, name)
    if task.environment.takes_seed:
        # Harbor ignores this file. Without it, runner would build the copy with seed 0.
        yield Member("record.yaml", f"seeds: [{instance.seed}]\n".encode(), 0o644)


def caveats(task: Task) -> Iterator[str]:
    if task.multi_step and task.record.metrics:
        yield (
            "Each step earns the same reward under Harbor, but Harbor's mean of the steps knows no weights "
            "or caps and leaves out skipped steps, so it may differ from the score here."
        )
    if any(step.verifier.mode == "separate" and not stays_separate(step) for step in task.steps):
        yield (
            "Harbor will run the tests in the agent's container, where an agent can do more to fool them. "
            'To keep a clean one, set environment_mode = "separate" under [verifier] in task.toml.'
        )
    if any(map(reads_reply, task.steps)):
        told = " Each prompt now tells the agent to write its answer to a file." if task.table else ""
        yield f"Harbor does not hand the agent's reply to the tests.{told}"
    if reads_history(task):
        yield (
            "To keep /history from the agent, the tests run as root, and an agent that was root runs as "
            f"{AGENT}. It can write to the working directory and the outputs' folders, but cannot install "
            "packages."
        )
