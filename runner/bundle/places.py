"""From a PATH that a user gives to the folders of the bundles in it."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from runner.bundle.notices import BundleError, NoBundleError
from runner.bundle.origin import checkout_of
from runner.common import paths
from runner.common.errors import InputError, RunnerWarning
from runner.common.text import count

PathLike = str | os.PathLike[str]

# A folder with one of these was meant to be a bundle.
_MARKS = ("task.toml", "Task.toml", "instruction.md", "record.yaml", "environment", "steps", "tests/test.sh")
# A folder with one of these is a job, a trial or an installation. A bundle in it is no part of a benchmark.
_NOT_SEARCHED = ("result.json", "pyvenv.cfg")
_MOST_NAMED = 5


def locate(place: PathLike) -> Path:
    """The folder that a path or a `git+URL` stands for."""
    if os.fspath(place).startswith("git+") and not os.path.lexists(place):
        from runner.bundle.git import fetch, parse_source

        source = parse_source(os.fspath(place))
        try:
            place = fetch(source)
        except InputError as error:
            raise NoBundleError(str(error), Path(f"git+{source.public_url}")) from None
    path = Path(place if os.path.lexists(place) else os.path.expanduser(place))
    if not os.path.lexists(path) and len(path.parts) == 2 and path.parts[0] == "tasks":
        installed = paths.bundled() / path
        path = installed if os.path.isdir(installed) else path
    if path.name == "task.toml" and os.path.isfile(path):
        path = path.parent
    if path.parts and path.parts[0] in ("http:", "https:", "ssh:"):
        raise NoBundleError("A URL is no folder. Write a repository as git+URL[@REF][#FOLDER].", Path("URL"))
    if not os.path.isdir(path):
        cause = "is not a folder" if os.path.exists(path) else "does not exist"
        raise NoBundleError(
            f"{path} {cause}. Give a bundle's folder, or a folder of bundles.", path.absolute()
        )
    return path.resolve()


def bundles_in(folder: Path, *, recursive: bool) -> list[Path]:
    """The folder itself, else the bundles directly in it, else (or with `recursive`) those at any depth."""
    if os.path.lexists(folder / "task.toml"):
        return [folder]
    try:
        children = _children(folder)
    except OSError as error:
        raise BundleError(f"{folder} cannot be listed: {error.strerror}. Check it.", folder) from None
    direct, deeper = list[Path](), list[Path]()
    for child in children:
        below = [] if _is_bundle(child) or child.is_symlink() else list(_search(child))
        deeper += below
        if not below and (_marked(child) or _dangling(child)):
            direct.append(child)
    if _marked(folder) and not deeper and not any(os.path.lexists(one / "task.toml") for one in children):
        return [folder]
    if not direct and not deeper:
        raise NoBundleError(
            f"{folder} has no task.toml, and nor has any folder in it. Check the path.", folder
        )
    # A folder of code can have a mark by chance, and must not hide the real bundles.
    if deeper and not any(_is_bundle(one) for one in direct):
        direct, recursive = [one for one in direct if _dangling(one) or _closed(one)], True
    if deeper and not recursive:
        names = ", ".join(str(one.relative_to(folder)) for one in deeper[:_MOST_NAMED])
        more = ", ..." if len(deeper) > _MOST_NAMED else ""
        message = f"{folder}: left out {count(len(deeper), 'bundle')} in deeper folders: {names}{more}."
        warnings.warn(f"{message} Take them too with --recursive.", RunnerWarning, 1)
    return [_followed(one, folder) for one in sorted([*direct, *(deeper if recursive else ())])]


def _children(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [one.name for one in entries if one.is_symlink() or one.is_dir()]
    return [folder / name for name in sorted(names) if not name.startswith(".")]


def _search(top: Path) -> Iterator[Path]:
    """The bundles below a folder. It looks inside no bundle, and behind no link."""
    pending = [top]
    while pending:
        folder = pending.pop()
        if _is_bundle(folder):
            yield folder
        elif not (
            folder.is_symlink()
            or folder.name == "node_modules"
            or any(os.path.lexists(folder / name) for name in _NOT_SEARCHED)
            or not os.access(folder, os.R_OK | os.X_OK)
        ):
            pending += reversed(_children(folder))


def _followed(bundle: Path, folder: Path) -> Path:
    target = Path(os.path.realpath(bundle))
    if target != bundle and (found := checkout_of(folder)) and not target.is_relative_to(found[1]):
        raise BundleError(f"{bundle} is a link that leaves its repository. Name the other bundles.", bundle)
    return target


def _is_bundle(folder: Path) -> bool:
    """Whether it is one beyond doubt, even if it lacks its task.toml."""
    marks = (os.path.lexists(folder / name) for name in ("instruction.md", "tests/test.sh"))
    return os.path.lexists(folder / "task.toml") or all(marks)


def _marked(folder: Path) -> bool:
    a_trial = os.path.exists(folder / "result.json") and not os.path.lexists(folder / "task.toml")
    return _closed(folder) or (not a_trial and any(os.path.lexists(folder / mark) for mark in _MARKS))


def _closed(folder: Path) -> bool:
    """Nothing can be said of a folder that we may not enter, so it is tried, and reported."""
    return os.path.isdir(folder) and not os.access(folder, os.X_OK)


def _dangling(path: Path) -> bool:
    return os.path.islink(path) and not os.path.exists(path)
