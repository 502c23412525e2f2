"""What is kept of a step: the agent's logs, the artifacts and the declared outputs."""

import fnmatch
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from runner.bundle.config import Artifact
from runner.bundle.task import Step, Task
from runner.common.files import read_json, write_json
from runner.environment.fetch import CopyLimit, Fetched, fetch
from runner.environment.scope import Scope, how_it_ended
from runner.sandbox.archive import Member, emptied, host_file, host_tree
from runner.sandbox.protocol import Command, Container, Sandbox

ALWAYS = "/logs/artifacts"
MANIFEST = "manifest.json"
MOST_NOTES = 5


@dataclass(frozen=True)
class ArtifactEntry:
    """A line of `manifest.json`, in Harbor's terms."""

    source: str
    destination: str
    type: Literal["file", "directory"] = "file"
    status: Literal["ok", "failed", "empty", "skipped"] = "ok"
    service: str = "main"
    exclude: Sequence[str] = ()
    # Ours: the links under it that the agent left as the task made them, and where each leads.
    links: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Collected:
    """A step's `artifacts/` folder."""

    folder: Path
    entries: Sequence[ArtifactEntry]

    @classmethod
    def load(cls, folder: Path) -> "Collected":
        return cls(folder, [ArtifactEntry(**entry) for entry in read_json(folder / MANIFEST)])

    def holds(self, path: str) -> bool:
        """Whether this path of the agent's container is among what was collected."""
        sources = (entry.source for entry in self.entries if entry.service == "main" and entry.status == "ok")
        return any(PurePosixPath(path).is_relative_to(source) for source in sources)

    def members(self, prefix: str = "") -> Iterator[Member]:
        """Each file at its original path, under `prefix`. A folder replaces what was there."""
        for entry in sorted(self.entries, key=lambda entry: entry.source):
            saved, path = self.folder / entry.destination, prefix + entry.source
            if entry.status not in ("ok", "empty") or not saved.exists():
                continue
            if saved.is_dir():
                if path.strip("/"):
                    yield emptied(path, 0o777 if path == ALWAYS else 0o755)
                yield from map(_as_saved, host_tree(saved, path))
                yield from (Member(f"{path}/{name}", link=link) for name, link in entry.links.items())
            else:
                yield _as_saved(host_file(saved, path))


def _as_saved(member: Member) -> Member:
    """With the mode and the time that the agent left it, which tests may look at."""
    if not isinstance(member.content, Path):
        return member
    found = member.content.stat()
    return replace(member, mode=found.st_mode & 0o777, modified=int(found.st_mtime))


def wanted(task: Task, step: Step, workdir: str, *, with_earlier: bool) -> list[ArtifactEntry]:
    """What the bundle declares, each once. A separate verifier also gets what earlier steps declared."""
    steps = task.steps[: task.steps.index(step) + 1] if with_earlier else (step,)
    declared = [artifact for one in steps for artifact in one.artifacts]
    declared += [Artifact(source=output.path) for one in steps for output in one.outputs]
    entries: dict[tuple[str, str, str], ArtifactEntry] = {}
    for artifact in declared:
        source = "/" + posixpath.normpath(posixpath.join(workdir, artifact.source)).lstrip("/")
        destination = posixpath.normpath(artifact.destination or source.lstrip("/"))
        entry = ArtifactEntry(source, destination, service=artifact.service, exclude=artifact.exclude)
        entries.setdefault((entry.service, source, destination), entry)
    entries.pop(("main", ALWAYS, ALWAYS[1:]), None)
    return list(entries.values())


def run_hooks(scope: Scope, sandbox: Sandbox, step: Step) -> Iterator[str]:
    """Run the step's collect hooks. Yields a note for each that failed."""
    for hook in step.collect:
        main = hook.service == "main"
        container = sandbox if main else sandbox.services.get(hook.service)
        if container is None:
            yield f"A collect hook did not run: there is no service {hook.service}."
            continue
        user = None if hook.user is None else str(hook.user)
        command = Command(["bash" if main else "sh", "-c", hook.command], user=user, timeout=hook.timeout_sec)
        ended = scope.run(container, command, scope.folder_of(step) / "collect.log")
        if ended.code or ended.timed_out:
            yield f"The collect hook {hook.command!r} {how_it_ended(ended, hook.timeout_sec)}."


def collect(
    sandbox: Sandbox, entries: Sequence[ArtifactEntry], step_folder: Path, is_untouched: Callable[[str], bool]
) -> tuple[Collected, list[str]]:
    """Fill the step's `agent/` and `artifacts/`. Also returns a note on each thing that was not copied."""
    folder, limit = step_folder / "artifacts", CopyLimit()
    done, notes = [_collect_logs(sandbox, step_folder, limit)], list[str]()
    for entry in sorted(entries, key=lambda entry: entry.service != "main"):
        container = sandbox if entry.service == "main" else sandbox.services.get(entry.service)
        if container is None or entry.destination == MANIFEST or any(_clash(entry, other) for other in done):
            why = f"there is no service {entry.service}" if container is None else "its destination is taken"
            notes.append(f"{entry.source} was not collected: {why}.")
            done.append(replace(entry, status="skipped"))
            continue
        fetched = _collect_one(container, entry, folder / entry.destination, limit)
        links = fetched.links.items() if container is sandbox else ()
        entry = replace(
            entry, links={name: to for name, to in links if name and is_untouched(f"{entry.source}/{name}")}
        )
        notes += _notes(entry, fetched)
        found = fetched.kind in ("file", "directory")
        kind: Literal["file", "directory"] = "directory" if fetched.kind == "directory" else "file"
        done.append(replace(entry, type=kind, status="ok" if found else "failed"))
    folder.mkdir(parents=True, exist_ok=True)
    write_json(
        folder / MANIFEST,
        [{key: value for key, value in asdict(entry).items() if value != {}} for entry in done],
    )
    return Collected(folder, done), notes


def _collect_logs(sandbox: Sandbox, step_folder: Path, limit: CopyLimit) -> ArtifactEntry:
    """Both folders come out in one request, which is a call saved on Docker."""
    saved = step_folder / "artifacts" / ALWAYS[1:]
    homes = {"agent": step_folder / "agent", "artifacts": saved}

    def place(name: str) -> Path | None:
        top, _, rest = name.partition("/")
        return homes[top] / rest if top in homes and rest else None

    fetch(sandbox, "/logs", place, limit)
    return ArtifactEntry(ALWAYS, ALWAYS[1:], "directory", "ok" if saved.exists() else "empty")


def _collect_one(container: Container, entry: ArtifactEntry, saved: Path, limit: CopyLimit) -> Fetched:
    def place(name: str) -> Path | None:
        return None if name and is_excluded(name, entry.exclude) else saved / name

    return fetch(container, entry.source, place, limit)


def is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """As in tar, a pattern may match from any folder down, and takes with it all under what it matches."""
    return any(fnmatch.fnmatchcase(f"/./{name}/", f"*/{pattern.rstrip('/')}/*") for pattern in patterns)


def _clash(entry: ArtifactEntry, other: ArtifactEntry) -> bool:
    """Whether two overlap on the host without being the same files."""
    outer, inner = sorted((entry, other), key=lambda one: len(one.destination))
    if other.status == "skipped" or not PurePosixPath(inner.destination).is_relative_to(outer.destination):
        return False
    below = PurePosixPath(inner.destination).relative_to(outer.destination)
    return entry.service != other.service or PurePosixPath(outer.source, below) != PurePosixPath(inner.source)


def _notes(entry: ArtifactEntry, fetched: Fetched) -> list[str]:
    source = entry.source
    notes = [
        f"{posixpath.join(source, name).rstrip('/')} is {what}, so it was not collected."
        for name, what in fetched.dropped.items()
        if name not in entry.links
    ]
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"Nor were {len(notes) - MOST_NOTES:,} more under {source}."]
    return notes
