"""Which of an agent's changes a package manager made, going by the records that it left."""

import base64
import csv
import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from runner.environment.changes import ChangeSet
from runner.records.changes import FileChange

DPKG = "/var/lib/dpkg/info/"
_APTS_FOLDERS = re.compile(r"/(usr/(?!src/|local/)|lib\w*/|s?bin/|etc/|var/lib/)")
_NPM_PACKAGE = re.compile(r".*/node_modules/(@[^/]+/)?[^/]+")


@dataclass
class Installed:
    """The paths that are as pip, apt, conda or npm left them."""

    # From a package index.
    paths: set[str] = field(default_factory=set)
    # From a folder, a file or a URL, which the agent may have written itself.
    local_paths: set[str] = field(default_factory=set)
    # For a file that differs from its Python package's record, all of that package's paths.
    edited: dict[str, list[str]] = field(default_factory=dict)


def find_installed(changes: Mapping[str, FileChange], now: ChangeSet) -> Installed:
    found = Installed()
    # A record that is written again with the same text is among `now`'s changes only.
    written = now.by_path
    by_apt = "/var/lib/dpkg/status" in written and any(path.startswith(DPKG) for path in written)
    by_pip = any(path.endswith(("-info", ".dist-info/METADATA")) for path in changes)
    by_npm = any(re.search(r"/node_modules/.*package(-lock)?\.json$", path) for path in changes)
    by_conda = tuple({path.partition("conda-meta/")[0] for path in changes if "/conda-meta/" in path})
    for path, change in {**written, **changes}.items():
        if change.kind == "deleted":
            if (
                (by_apt and _APTS_FOLDERS.match(path))
                or (by_pip and re.search(r"-packages/|/bin/", path))
                or (by_npm and "/node_modules/" in path)
                or path.startswith(by_conda)
            ):
                found.paths.add(path)
        elif path.endswith(".dist-info/RECORD") and path.replace("/RECORD", "/METADATA") in written:
            _read_pip_record(path, changes, now, found)
        elif by_apt and path.startswith(DPKG) and path.endswith(".list"):
            found.paths.update(_read_dpkg_list(path, changes, now))
        elif "/conda-meta/" in path and path.endswith(".json"):
            prefix = path.partition("/conda-meta/")[0]
            found.paths.update(
                f"{prefix}/{name}" for name in re.findall(r'"_path": "(.*)"', _text(now, path))
            )
        elif (by_apt and "/etc/alternatives/" in path + change.link) or _is_in_npm_package(change, changes):
            found.paths.add(path)
    return found


def _text(now: ChangeSet, path: str) -> str:
    return (now.content(path) or b"").decode(errors="surrogateescape")


def _read_pip_record(
    record: str, changes: Mapping[str, FileChange], now: ChangeSet, found: Installed
) -> None:
    info = posixpath.dirname(record)
    try:
        rows = [row for row in csv.reader(_text(now, record).splitlines()) if len(row) == 3]
    except csv.Error:
        return
    hashes = {posixpath.normpath(posixpath.join(info, "..", row[0])): row[1] for row in rows}
    package = [path for path in (info, *hashes) if path in changes]
    for path in package[1:] if info in changes else package:
        digest = base64.urlsafe_b64encode(bytes.fromhex(changes[path].sha256)).decode().rstrip("=")
        too_large = changes[path].type == "file" and not digest
        if too_large or hashes[path] == f"sha256={digest}" or path == record:
            (found.local_paths if f"{info}/direct_url.json" in now.by_path else found.paths).add(path)
        elif hashes[path]:
            found.edited[path] = package


def _read_dpkg_list(listing: str, changes: Mapping[str, FileChange], now: ChangeSet) -> Iterator[str]:
    hashes = f"{listing.removesuffix('.list')}.md5sums"
    lines, is_changed = _text(now, hashes).splitlines(), listing in changes or hashes in changes
    sums = {f"/{name}": md5 for md5, _, name in (line.partition("  ") for line in lines)}
    for name in _text(now, listing).splitlines():
        # On most systems /bin and /lib are links into /usr.
        if not (change := changes.get(name) or changes.get(f"/usr{name}")):
            continue
        if name not in sums:
            # No hash covers these, so they count only in a package that is new or has changed.
            intact = is_changed and (change.type != "file" or name.startswith("/etc/"))
        elif change.sha256:
            md5 = hashlib.md5(usedforsecurity=False)
            for chunk in now.chunks(change):
                md5.update(chunk)
            intact = md5.hexdigest() == sums[name]
        else:
            intact = change.type == "file"
        if intact:
            yield change.path


def _is_in_npm_package(change: FileChange, changes: Mapping[str, FileChange]) -> bool:
    """Whether it is in, or is a link to, a package that was written whole."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(change.path), change.link or change.path))
    package = _NPM_PACKAGE.match(path)
    return bool(package and f"{package[0]}/package.json" in changes)
