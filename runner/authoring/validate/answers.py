"""The files that the oracle wrote: what a cheat looks for, and what is handed in on the wrong seed."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.agents.protocol import Assignment, Outcome
from runner.agents.scripts import Oracle
from runner.authoring.validate.reading import folder_of
from runner.common import limits
from runner.environment.fetch import members
from runner.grading.artifacts import MANIFEST, Collected
from runner.records.trial import TrialResult
from runner.sandbox.protocol import Sandbox

# By step, each file's path in the container and its copy on the host.
Answers = Mapping[str, Mapping[str, Path]]

WRITTEN = "oracle-files"
# What installing and running things leaves behind.
LITTER = re.compile(
    r"^/(proc|sys|dev|run|usr|lib\d*|solution|logs/(agent|verifier)|var/(lib|cache|log))/"
    r"|/(__pycache__|\.cache|\.git|node_modules|site-packages)/"
)
MOST_FILES = 200
MOST_BYTES = 32 * limits.MIB


class WatchedOracle(Oracle):
    """Outside `separate` mode nothing says which files are the answer, so this keeps all that it writes."""

    def run(self, assignment: Assignment) -> Outcome:
        given = {path: hash(content) for path, content in _changed_files(assignment.sandbox)}
        outcome = super().run(assignment)
        if outcome.stop != "timeout":
            for path, content in _changed_files(assignment.sandbox):
                if given.get(path) != hash(content):
                    copy = assignment.logs.parent / WRITTEN / path.lstrip("/")
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(content)
        return outcome


def _changed_files(sandbox: Sandbox) -> Iterator[tuple[str, bytes]]:
    paths = {change.path for change in sandbox.changes() if change.kind != "deleted"}
    paths -= {path.rpartition("/")[0] for path in paths}
    wanted = [path for path in paths if not LITTER.search(path) and ".." not in path.split("/")]
    room = MOST_BYTES
    for path in sorted(wanted, key=lambda path: (path.count("/"), path))[:MOST_FILES]:
        if (content := _read(sandbox, path, room)) is not None:
            room -= len(content)
            yield path, content


def _read(sandbox: Sandbox, path: str, most: int) -> bytes | None:
    try:
        with sandbox.get(path) as stream:
            for _, info, archive in members(stream):
                file = archive.extractfile(info) if info.isreg() and info.size <= most else None
                return file.read() if file else None
    except FileNotFoundError:
        pass
    return None


def answers_of(trial: TrialResult) -> Answers:
    found = {}
    for step in trial.steps:
        folder = folder_of(trial, step.name)
        found[step.name] = _collected_files(folder) | _files_under(folder / WRITTEN, "")
    return found


def _collected_files(step: Path) -> dict[str, Path]:
    """What was collected from the agent's container, given the step's folder."""
    if not (step / "artifacts" / MANIFEST).is_file():
        return {}
    collected, found = Collected.load(step / "artifacts"), dict[str, Path]()
    for entry in collected.entries:
        if entry.status == "ok" and entry.service == "main":
            found |= _files_under(collected.folder / entry.destination, entry.source.rstrip("/"))
    return found


def _files_under(saved: Path, path: str) -> dict[str, Path]:
    if saved.is_file():
        return {path: saved}
    return {f"{path}/{file.relative_to(saved)}": file for file in sorted(saved.rglob("*")) if file.is_file()}


def handing_in(answers: Answers, folder: Path) -> str:
    """Shell for a `solve.sh` in `folder`. In each of these steps it writes the step's files, and exits."""
    lines, copies = ["case $RUNNER_STEP in"], 0
    for step, files in answers.items():
        lines.append(f"{shlex.quote(step)})")
        for path, source in files.items():
            copies += 1
            shutil.copy(source, folder / f"answer-{copies}")
            parent = shlex.quote(path.rpartition("/")[0] or "/")
            lines.append(f"    mkdir -p {parent}; cp /solution/answer-{copies} {shlex.quote(path)}")
        lines.append("    exit 0 ;;")
    return "\n".join([*lines, "esac", ""])
