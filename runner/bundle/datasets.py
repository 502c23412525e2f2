"""Datasets by name, from Harbor's `registry.json`: in a file, at a URL or in a git repository."""

import os
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runner.bundle.git import GitSource, fetch, folder_in, parse_source
from runner.common import limits
from runner.common.errors import InputError, RunnerWarning
from runner.common.files import decode, parse_json, read_json
from runner.common.strict import StrictModel, Text, describe, faults_in, nearest_key

REGISTRY_FILE = "registry.json"
HOSTED = (
    "is in Harbor's hosted service, which runner does not use. Name a registry.json with --registry-path, "
    "--registry-url or --repo, or give the tasks as git+URL."
)


class ListedTask(StrictModel):
    path: Text
    git_url: str | None = None
    git_commit_id: str | None = None


class Dataset(StrictModel):
    name: str
    version: str
    tasks: tuple[ListedTask, ...]
    metrics: tuple[dict[str, Any], ...] = ()


class Checkouts:
    """Fetches tasks. Each ref is looked up once, so that tasks which share one come from one commit."""

    def __init__(self) -> None:
        self._tops: dict[GitSource, Path] = {}

    def folder(self, url: str, ref: str | None, path: str) -> Path:
        source = GitSource(url, ref or "HEAD")
        if source not in self._tops:
            self._tops[source] = fetch(source)
        return folder_in(self._tops[source], path)


def dataset(
    name: str | None = None,
    *,
    registry_path: str | os.PathLike[str] | None = None,
    registry_url: str | None = None,
    repo: str | None = None,
) -> list[Path]:
    """The folders of the tasks of `NAME[@VERSION]`, fetched if need be. With no name, `repo`'s tasks/."""
    if registry_url and (repo or registry_path):
        raise InputError("--registry-url names the whole registry. Leave out --repo and --registry-path.")
    if not name:
        if not repo or registry_path:
            raise InputError("A registry lists many datasets. Name one with -d NAME@VERSION.")
        return [repo_folder(repo, None)]
    if "/" in name.partition("@")[0] or not (registry_path or registry_url or repo):
        raise InputError(f"The dataset {name} {HOSTED}")
    top = fetch(replace(_parse_repo(repo), folder="")) if repo else None
    if registry_url:
        where, document = _download(registry_url)
    else:
        file = _registry_file(Path(registry_path or ""), top)
        where, document = str(file), read_json(file, limits.CASE_FILE_BYTES)
    chosen, checkouts, folders = _choose(name, document, where), Checkouts(), []
    if any(metric.get("type", "mean") != "mean" for metric in chosen.metrics):
        warnings.warn(f"{where}: the metrics of {name} have no effect. Reports give means.", RunnerWarning, 1)
    for task in chosen.tasks:
        if task.git_url:
            folders.append(checkouts.folder(task.git_url, task.git_commit_id, task.path))
        elif repo and task.git_commit_id:
            folders.append(checkouts.folder(_parse_repo(repo).url, task.git_commit_id, task.path))
        elif top:
            folders.append(folder_in(top, task.path))
        else:
            # Harbor looks from the current folder alone.
            beside = registry_path and not os.path.exists(os.path.expanduser(task.path))
            folders.append(Path(where).parent / task.path if beside else Path(task.path))
    return folders


def _registry_file(path: Path, top: Path | None) -> Path:
    """The file that `path` names or holds: in the checkout at `top`, if there is one."""
    if top:
        return folder_in(top, str(path if path.suffix == ".json" else path / REGISTRY_FILE))
    path = Path(os.path.expanduser(path))
    return path / REGISTRY_FILE if path.is_dir() else path


def repo_folder(repo: str, path: str | None) -> Path:
    """`path` in a repository. The default is the folder that its URL names, else tasks/."""
    source = _parse_repo(repo)
    return fetch(replace(source, folder=path or source.folder or "tasks"))


def _parse_repo(text: str) -> GitSource:
    """Harbor's `--repo`: `org/name` on GitHub, or a URL, with `@REF` or `/tree/REF/FOLDER`."""
    text = text.strip()
    if ":" not in text and not text.startswith((".", "/", "~", "git+")):
        text = f"https://{text}" if "." in text.partition("/")[0] else f"https://github.com/{text}"
    source = parse_source(text)
    if tree := re.fullmatch(r"(https?://[^/]+/.+?)(?:/-)?/tree/([^/]+)/?(.*)", source.url):
        if source.ref != "HEAD":
            raise InputError("--repo names a ref twice, after /tree/ and after @. Keep one.")
        return GitSource(tree[1], tree[2], tree[3])
    return source


def _download(url: str) -> tuple[str, Any]:
    """The URL as it may be shown, and its document."""
    import httpx

    where, body = GitSource(url).public_url if "://" in url else url, bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if response.is_error:
                raise InputError(f"{where} answered {response.status_code}. Check --registry-url.")
            for chunk in response.iter_bytes():
                body += chunk
                limits.CASE_FILE_BYTES.check(len(body), where)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(f"{where} cannot be fetched: {error}. Check --registry-url.") from None
    return where, parse_json(decode(bytes(body), where), where)


def _choose(wanted: str, document: object, where: str) -> Dataset:
    try:
        listed = TypeAdapter(tuple[Dataset, ...]).validate_python(document)
    except ValidationError as error:
        path, cause = faults_in(error, document, quote=True)[0]
        raise InputError(f"{where}: {describe(path or ('the registry',), cause)}") from None
    name, _, version = wanted.partition("@")
    versions = {one.version: one for one in listed if one.name == name}
    if not versions:
        names = sorted({one.name for one in listed})
        nearest = nearest_key(name, names)
        fix = f"Did you mean {nearest}?" if nearest else f"It has: {', '.join(names[:20]) or 'none'}."
        raise InputError(f"{where} has no dataset named {name}. {fix}")
    version = version or _latest(list(versions))
    if version not in versions:
        raise InputError(f"{where} has no version {version} of {name}. It has: {', '.join(versions)}.")
    if not versions[version].tasks:
        raise InputError(f"{where}: {name}@{version} has no tasks. Choose another dataset.")
    return versions[version]


def _latest(versions: list[str]) -> str:
    """As Harbor chooses: `head`, else the highest number, else the last by name."""
    from packaging.version import VERSION_PATTERN, Version

    numbered = [one for one in versions if re.fullmatch(VERSION_PATTERN, one, re.VERBOSE | re.IGNORECASE)]
    return "head" if "head" in versions else max(numbered, key=Version) if numbered else max(versions)
