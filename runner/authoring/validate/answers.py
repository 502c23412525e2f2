"""The files that the oracle wrote: what a cheat looks for, and what is handed in on the wrong seed."""

import hashlib
import re
import shlex
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path

from runner.authoring.validate.reading import folder_of
from runner.common import limits
from runner.grading.artifacts import ALWAYS, MANIFEST, Collected
from runner.records.changes import FileChange, read_changes, stored_files
from runner.records.trial import TrialResult

# By step, each file's path in the container and its copy on the host.
Answers = Mapping[str, Mapping[str, Path]]

WRITTEN = "oracle-files"
# What installing and running things leaves behind.
BY_PRODUCTS = re.compile(
    r"^/(proc|sys|dev|run|usr|lib\d*|solution|logs/(agent|verifier)|var/(lib|cache|log))/"
    r"|/(__pycache__|\.cache|\.git|node_modules|site-packages)/"
)
MOST_FILES = 200
MOST_BYTES = 32 * limits.MIB
# Several checks read one trial of the oracle at once.
_unpacking = threading.Lock()


def answers_of(trial: TrialResult) -> Answers:
    """What the tests were given: all that was collected, and outside `separate` mode all that was changed."""
    found = {}
    for step in trial.steps:
        folder = folder_of(trial, step.name)
        found[step.name] = _collected_files(folder)
        if step.verifier_mode != "separate":
            found[step.name] |= _unpacked(folder)
    return found


def changed_answers(trial: TrialResult) -> Answers:
    """The answers less the files that the oracle left as they were, such as the rest of a repository."""
    found = {}
    for step, files in answers_of(trial).items():
        changed = _changed_files(folder_of(trial, step))
        # No change is recorded in the folder for artifacts, which starts empty.
        found[step] = {
            path: file for path, file in files.items() if path in changed or path.startswith(f"{ALWAYS}/")
        }
    return found


def touched_paths(trial: TrialResult, step: str) -> list[str]:
    """All that a step made, changed or removed, but for folders that only had their contents changed."""
    stored = read_changes(folder_of(trial, step))
    changes = (
        [one for one in stored.changes if (one.kind, one.type) != ("modified", "folder")] if stored else []
    )
    return [change.path for change in changes if not BY_PRODUCTS.search(f"{change.path}/")]


def _changed_files(step: Path) -> dict[str, FileChange]:
    """Each file to which the step gave new content, by its path. The nearest to / are first."""
    if not (stored := read_changes(step)):
        return {}
    before = {
        path: hashlib.sha256(content.read()).hexdigest()
        for side, path, content in stored_files(step)
        if side == "before"
    }
    changes = sorted(stored.changes, key=lambda change: (change.path.count("/"), change.path))
    return {
        change.path: change
        for change in changes
        if change.type == "file" and before.get(change.path) != change.sha256
        if not BY_PRODUCTS.search(change.path) and ".." not in change.path.split("/")
    }


def _unpacked(step: Path) -> dict[str, Path]:
    """Copies of the changed files, made at first use, given the step's folder."""
    wanted, room = {}, MOST_BYTES
    for path, change in list(_changed_files(step).items())[:MOST_FILES]:
        if change.size <= room:
            wanted[path] = change
            room -= change.size
    with _unpacking:
        for side, path, content in stored_files(step) if wanted else ():
            copy = step / WRITTEN / path.lstrip("/")
            if side == "after" and path in wanted and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content.read())
                copy.chmod(wanted[path].mode & 0o755 | 0o600)
    return _files_under(step / WRITTEN, "")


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


def copying_script(answers: Answers, folder: Path) -> str:
    """Shell for a `solve.sh` in `folder`. In each of these steps it writes the step's files, and exits."""
    lines, copies = ["case $RUNNER_STEP in"], 0
    for step, files in answers.items():
        lines.append(f"{shlex.quote(step)})")
        for path, source in files.items():
            copies += 1
            shutil.copy(source, folder / f"answer-{copies}")
            parent = shlex.quote(path.rpartition("/")[0] or "/")
            lines.append(f"    mkdir -p {parent}; cp /solution/answer-{copies} {shlex.quote(path)}")
            lines += [f"    chmod +x {shlex.quote(path)}"] if source.stat().st_mode & 0o100 else []
        lines.append("    exit 0 ;;")
    return "\n".join([*lines, "esac", ""])
