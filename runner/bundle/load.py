"""Loading a bundle, and finding the bundles in a folder."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from runner.bundle.contents import check_copyable, real_path
from runner.bundle.environments import agent_environment
from runner.bundle.folder import BundleFolder
from runner.bundle.notices import BundleError, NoBundleError
from runner.bundle.read_config import read_config
from runner.bundle.record import Record, read_record
from runner.bundle.steps import StepResolver, drop_canary, step_names
from runner.bundle.table import Table, read_table
from runner.bundle.task import Step, Task
from runner.common import paths
from runner.common.errors import InputError
from runner.common.files import read_text

PathLike = str | os.PathLike[str]

# A folder with one of these was meant to be a bundle.
_MARKS = ("task.toml", "Task.toml", "instruction.md", "record.yaml", "environment", "steps", "tests/test.sh")


def load_task(path: PathLike) -> Task:
    """The bundle at `path`. Raises BundleError, which is an InputError, if it must not run."""
    task = inspect_task(path)
    if faults := [str(notice) for notice in task.warnings if notice.fatal]:
        raise BundleError("\n".join(faults), task.path)
    return task


def inspect_task(path: PathLike) -> Task:
    """As much of a bundle as can be read, for review. What would stop a run is among its `warnings`."""
    folder = _locate(path)
    try:
        return _read(BundleFolder(folder))
    except InputError as error:
        raise BundleError(str(error), folder) from None
    except OSError as error:
        raise BundleError(f"{error.filename} cannot be read: {error.strerror}. Check it.", folder) from None


def find_tasks(
    places: Iterable[PathLike], load: Callable[[Path], Task] = load_task
) -> tuple[list[Task], list[BundleError]]:
    """Load each place, a bundle or a folder of bundles. All that does not load is among the errors."""
    tasks, errors = [], []
    folders: dict[Path, None] = {}
    for place in places:
        try:
            folders.update(dict.fromkeys(_bundles_in(_locate(place))))
        except BundleError as error:
            errors.append(error)
    for folder in folders:
        try:
            tasks.append(load(folder))
        except BundleError as error:
            errors.append(error)
    return tasks, errors


def _locate(place: PathLike) -> Path:
    path = Path(place)
    if not os.path.lexists(path) and len(path.parts) == 2 and path.parts[0] == "tasks":
        installed = paths.bundled() / path
        path = installed if os.path.isdir(installed) else path
    if path.name == "task.toml" and os.path.isfile(path):
        path = path.parent
    if not os.path.isdir(path):
        cause = "is not a folder" if os.path.exists(path) else "does not exist"
        raise NoBundleError(
            f"{path} {cause}. Give a bundle's folder, or a folder of bundles.", path.absolute()
        )
    return path.resolve()


def _bundles_in(folder: Path) -> list[Path]:
    if os.path.lexists(folder / "task.toml"):
        return [folder]
    try:
        children = [child for child in sorted(folder.iterdir()) if not child.name.startswith(".")]
    except OSError as error:
        raise BundleError(f"{folder} cannot be listed: {error.strerror}. Check it.", folder) from None
    if _marked(folder) and not any(os.path.lexists(child / "task.toml") for child in children):
        return [folder]
    if found := [Path(os.path.realpath(child)) for child in children if _marked(child) or _dangling(child)]:
        return found
    deeper = next(folder.glob("*/*/task.toml"), None)
    fix = f"Did you mean {deeper.parent.parent}?" if deeper else "Check the path."
    raise NoBundleError(f"{folder} has no task.toml, and nor has any folder directly in it. {fix}", folder)


def _marked(folder: Path) -> bool:
    # Nothing can be said of a folder that we may not enter, so it is tried, and reported.
    closed = os.path.isdir(folder) and not os.access(folder, os.X_OK)
    a_trial = os.path.exists(folder / "result.json") and not os.path.lexists(folder / "task.toml")
    return closed or (not a_trial and any(os.path.lexists(folder / mark) for mark in _MARKS))


def _dangling(path: Path) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def _read(bundle: BundleFolder) -> Task:
    config_file = bundle.file("task.toml")
    if not config_file:
        raise InputError(f"{bundle.path / 'task.toml'} is missing. Every bundle needs one, even if empty.")
    config, notices = read_config(config_file)
    bundle.notices += notices
    record = _record(bundle, step_names(config))
    environment = agent_environment(bundle, config.environment, (record.table.file,) if record.table else ())
    conventions = _conventions(bundle)
    appended = drop_canary(read_text(conventions)) if conventions else ""
    steps = StepResolver(bundle, config, record, environment, appended).steps()
    return Task(
        path=bundle.path,
        name=config.task.name if config.task else bundle.path.name,
        config=config,
        record=record,
        environment=environment,
        steps=steps,
        conventions=conventions,
        uses={name: find_library(name, bundle.path) for name in record.uses},
        generator=_generator(bundle),
        traps=_traps(bundle),
        warnings=tuple(dict.fromkeys(bundle.notices)),
        conventions_text=appended,
        table=_table(bundle, record, steps),
    )


def _table(bundle: BundleFolder, record: Record, steps: Iterable[Step]) -> Table | None:
    if record.table is None:
        return None
    table = read_table(bundle.file(record.table.file) or bundle.path / record.table.file, record.table)
    for step in steps:
        if step.instruction.exists():
            table.check_template(step.instruction)
    return table


def _record(bundle: BundleFolder, steps: list[str]) -> Record:
    file = bundle.file("record.yaml")
    if not file:
        bundle.check_spelling("record.yaml", "record.yml")
        return Record.model_construct()
    record, notices = read_record(file, steps)
    bundle.notices += notices
    return record


def _conventions(bundle: BundleFolder) -> Path | None:
    return bundle.file("CONVENTIONS.md") or BundleFolder(bundle.path.parent).file("CONVENTIONS.md")


def find_library(name: str, bundle: Path) -> Path:
    """The folder behind a name in `uses`: the suite's, else the installed package's."""
    suite = bundle.parent.parent
    for root in (suite, paths.bundled()):
        if (root / name).is_dir():
            folder = real_path(root / name, root / name.partition("/")[0])
            check_copyable(folder, folder)
            return folder
    raise InputError(
        f"{bundle / 'record.yaml'}: uses: {name} is neither in {suite} nor installed with runner. "
        f"Correct the name, or create {suite / name}."
    )


def _generator(bundle: BundleFolder) -> Path | None:
    generator = bundle.script("seed/generate.sh")
    if generator:
        bundle.copied_folder("seed", use_ignore_file=False)
    elif bundle.folder("seed"):
        bundle.ignored("seed", "it has no generate.sh, so the task is not seeded.", "Add seed/generate.sh.")
    return generator


def _traps(bundle: BundleFolder) -> dict[str, Path]:
    traps, folder = {}, bundle.folder("traps")
    for name in sorted(os.listdir(folder)) if folder else ():
        if bundle.script(f"traps/{name}/solve.sh") and (trap := bundle.copied_folder(f"traps/{name}")):
            traps[name] = trap
    return traps
