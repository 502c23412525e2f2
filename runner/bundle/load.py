"""Loading a bundle, or all those in a folder."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from runner.bundle.contents import check_copyable, real_path
from runner.bundle.environments import agent_environment
from runner.bundle.folder import BundleFolder
from runner.bundle.notices import BundleError, NoBundleError
from runner.bundle.origin import Origin, checkout_of
from runner.bundle.places import PathLike, bundles_in, locate
from runner.bundle.read_config import parse_config
from runner.bundle.record import Record
from runner.bundle.steps import StepResolver, drop_canary, step_names
from runner.bundle.table import TaskTable, read_table
from runner.bundle.task import Step, Task
from runner.common import paths
from runner.common.errors import InputError
from runner.common.files import read_text


def load_task(path: PathLike) -> Task:
    """The bundle at `path`. Raises BundleError, which is an InputError, if it must not run."""
    task = inspect_task(path)
    if faults := [str(notice) for notice in task.warnings if notice.fatal]:
        raise BundleError("\n".join(faults), task.path)
    return task


def inspect_task(path: PathLike) -> Task:
    """As much of a bundle as can be read, for review. What would stop a run is among its `warnings`."""
    folder = locate(path)
    try:
        return _read(BundleFolder(folder))
    except InputError as error:
        raise BundleError(str(error), folder) from None
    except OSError as error:
        raise BundleError(f"{error.filename} cannot be read: {error.strerror}. Check it.", folder) from None


def find_tasks(
    places: Iterable[PathLike], load: Callable[[Path], Task] = load_task, *, recursive: bool = False
) -> tuple[list[Task], list[BundleError]]:
    """Load each place, a bundle or a folder of bundles. All that does not load is among the errors."""
    tasks, errors = [], []
    folders: dict[Path, None] = {}
    for place in places:
        try:
            folders.update(dict.fromkeys(bundles_in(locate(place), recursive=recursive)))
        except BundleError as error:
            errors.append(error)
    for folder in folders:
        try:
            tasks.append(load(folder))
        except BundleError as error:
            errors.append(error)
    return tasks, errors


def require_bundles(tasks: Sequence[Task], errors: Sequence[BundleError]) -> None:
    """Raise if no place given to `find_tasks` even had a bundle, which is a mistake in the command."""
    if not tasks and errors and all(isinstance(error, NoBundleError) for error in errors):
        raise errors[0]


def _read(bundle: BundleFolder) -> Task:
    origin = _origin(bundle)
    config_file = bundle.file("task.toml")
    if not config_file:
        raise InputError(f"{bundle.path / 'task.toml'} is missing. Every bundle needs one, even if empty.")
    config, notices = parse_config(read_text(config_file), config_file)
    bundle.notices += notices
    record = _record(bundle, step_names(config))
    environment = agent_environment(bundle, config.environment, (record.table.file,) if record.table else ())
    conventions = _conventions(bundle)
    appended = drop_canary(read_text(conventions)) if conventions else ""
    steps = StepResolver(bundle, config, record, environment, appended).steps()
    uses = {name: find_library(name, bundle.path) for name in record.uses}
    if origin:
        _check_whole([*uses.values(), *filter(None, [conventions])], bundle)
    return Task(
        path=bundle.path,
        name=config.task.name if config.task else bundle.path.name,
        config=config,
        record=record,
        environment=environment,
        steps=steps,
        conventions=conventions,
        uses=uses,
        generator=_generator(bundle),
        traps=_traps(bundle),
        warnings=tuple(dict.fromkeys(bundle.notices)),
        origin=origin,
        conventions_text=appended,
        table=_table(bundle, record, steps),
    )


def _origin(bundle: BundleFolder) -> Origin | None:
    if not (found := checkout_of(bundle.path)):
        return None
    checkout, top = found
    _check_whole([bundle.path], bundle)
    return Origin(url=checkout.url, commit=checkout.commit, folder=os.path.relpath(bundle.path, top))


def _check_whole(places: list[Path], bundle: BundleFolder) -> None:
    """Name what a fetched commit only points to, where the task would use it."""
    for place in places:
        if not (found := checkout_of(place)):
            continue
        checkout, top = found
        inside = "" if place == top else f"{place.relative_to(top)}/"
        fix = f"Give the folder of your own clone of {checkout.url}, made with"
        if pointers := [name for name in checkout.lfs_pointers if f"{name}/".startswith(inside)]:
            more = f", as are {len(pointers) - 1:,} more files" if pointers[1:] else ""
            cause = f"this is a Git LFS pointer in place of the data{more}."
            raise InputError(f"{top / pointers[0]}: {cause} {fix} Git LFS.")
        for name in checkout.submodules:
            if f"{name}/".startswith(inside):
                cause = "this submodule is not fetched, so the folder is empty."
                bundle.ignored(str(top / name), cause, f"{fix} its submodules.")


def _table(bundle: BundleFolder, record: Record, steps: Iterable[Step]) -> TaskTable | None:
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
    # Here, so that a bundle with no record does not wait for the YAML library to load.
    from runner.bundle.read_record import read_record

    record, notices = read_record(file, steps)
    bundle.notices += notices
    for name in record.judge.references if record.judge else ():
        if name.startswith("/"):
            continue
        if reference := bundle.file(name):
            read_text(reference)
        else:
            bundle.missing(name, "this file is missing, and the judge's references name it.")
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
