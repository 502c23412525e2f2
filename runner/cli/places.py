"""The flags that say where tasks are, beside PATH."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.options import given, option
from runner.common.errors import InputError

_of_tasks = partial(option, panel="Tasks")
Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", help="A bundle, a folder of bundles, or git+URL[@REF][#FOLDER]."),
]
Recursive = Annotated[bool, _of_tasks("--recursive", text="Take the bundles at every depth of a folder.")]
Dataset = Annotated[
    str | None, _of_tasks("--dataset", "-d", metavar="NAME@VERSION", text="A dataset in a registry.")
]
RegistryPath = Annotated[
    str | None, _of_tasks("--registry-path", metavar="PATH", text="A registry.json, or its folder.")
]
RegistryUrl = Annotated[str | None, _of_tasks("--registry-url", metavar="URL", text="A registry.json.")]
Repo = Annotated[
    str | None, _of_tasks("--repo", metavar="URL[@REF]", text="The git repository with the registry or PATH.")
]


def named_places(context: typer.Context, paths: list[Path] | None) -> list[Path]:
    """The paths, and the folders that the flags above name. Those are fetched if need be."""
    name = context.params["dataset"]
    registry = given(**{key: context.params[key] for key in ("registry_path", "registry_url", "repo")})
    if not name and not registry:
        return paths or []
    from runner.bundle.datasets import dataset, repo_folder

    if paths and "repo" in registry:
        if name or len(registry) > 1:
            raise InputError("With --repo, a PATH is in that repository. Give paths or a dataset, not both.")
        return [repo_folder(registry["repo"], str(path)) for path in paths]
    return [*(paths or []), *dataset(name, **registry)]


def required_places(context: typer.Context, paths: list[Path] | None) -> list[Path]:
    if found := named_places(context, paths):
        return found
    raise InputError("No task was named. Give a bundle, a folder of bundles, or a dataset with -d.")


def one_place(context: typer.Context, path: Path) -> Path:
    """The path. With a dataset, it names one of that dataset's tasks by its folder."""
    if not context.params["dataset"]:
        return named_places(context, [path])[0]
    folders = {folder.name: folder for folder in named_places(context, None)}
    if str(path) not in folders:
        raise InputError(f"The dataset has no task {path}. Name one such as {next(iter(folders))}.")
    return folders[str(path)]
