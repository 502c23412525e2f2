"""The page of one trial, finished or not."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from runner.common import limits
from runner.common.errors import InputError
from runner.records import store
from runner.records.changes import ARCHIVE
from runner.records.frames import duration
from runner.records.trajectory import FILE_NAME, Trajectory, parse_trajectory
from runner.records.trial import StepResult, TrialResult, step_folder
from runner.report.flags import changed_score
from runner.viewer.diffs import ChangesView, Differ
from runner.viewer.findings import findings_of
from runner.viewer.folder import Folder, NotFound, entries, is_plain_name
from runner.viewer.jobs import job_above
from runner.viewer.reasons import failing_lines, output_lines, tests_reasons
from runner.viewer.render import Query, render
from runner.viewer.tries import other_tries

FILES_LISTED = 200
# Of a longer file, the start and the end.
PREVIEW_BYTES = 32_768
PREVIEWS = 60
USUAL_FOLDERS = {"verifier", "agent", "artifacts", "steps"}


@dataclass(frozen=True)
class FileView:
    label: str
    at: str
    # None for a link, a pipe or a device, which is never opened.
    size: int | None
    text: str | None


@dataclass(frozen=True)
class StepView:
    name: str
    result: StepResult | None
    # A string says why it cannot be shown.
    trajectory: Trajectory | str | None
    logs: list[FileView]
    artifacts: list[FileView]
    # A string says why they cannot be shown.
    changes: ChangesView | str | None


def trial_page(folder: Folder, query: Query) -> str:
    path = folder.locate(query.one("at"))
    job = job_above(folder, path)
    is_in_place = path.parent in (job, job / store.TRIES) if job else path == folder.root
    if not (is_in_place and path.is_dir()):
        raise NotFound(f"{folder.name(path)} is not a trial.")
    trial = None
    if os.path.lexists(path / "result.json"):
        trial = store.read_trial(folder.locate(folder.name(path / "result.json")).parent)
    files = _Files(folder)
    logs = files.describe([Path(entry.path) for entry in entries(path) if not entry.is_dir()], path)
    return render(
        "trial.html",
        trial=trial,
        folder_name=path.name,
        job=job,
        name=folder.name,
        earlier_try=bool(job) and path.parent != job,
        tries=other_tries(job, trial) if job and trial else [],
        changed=changed_score(trial) if trial else None,
        findings=findings_of(job, trial) if trial else [],
        tests_reasons=tests_reasons,
        failing_lines=failing_lines,
        output_lines=output_lines,
        seconds=trial and duration(trial),
        steps=[files.step(*step) for step in _steps(path, trial)],
        logs=logs,
        most_files=FILES_LISTED,
        live=bool(job and not trial and path.parent == job and store.is_running(job)),
    )


def _steps(path: Path, trial: TrialResult | None) -> list[tuple[str, StepResult | None, Path]]:
    if trial and trial.steps:
        named = [step for step in trial.steps if is_plain_name(step.name)]
        return [(step.name, step, step_folder(path, step.name, len(trial.steps))) for step in named]
    begun = [] if os.path.islink(path / "steps") else entries(path / "steps")
    return [(entry.name, None, Path(entry.path)) for entry in begun] or [("main", None, path)]


class _Files:
    """Reads a trial's files, and stops previewing them once the page is large enough."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._previews = PREVIEWS
        self._differ = Differ(folder)

    def step(self, name: str, result: StepResult | None, path: Path) -> StepView:
        def under(part: str) -> list[Path]:
            return list(islice(self._folder.files(path / part), FILES_LISTED))

        # After a failure there are also the logs of the runs that found whose fault it was.
        # Reversed, the later gradings come before the control.
        others = {one.name for one in entries(path) if one.is_dir(follow_symlinks=False)} - USUAL_FOLDERS
        logs = [file for part in ("verifier", "agent", *sorted(others, reverse=True)) for file in under(part)]
        return StepView(
            name=name,
            result=result,
            trajectory=self._trajectory(path / "agent" / FILE_NAME),
            logs=self.describe(logs, path),
            artifacts=self.describe(under("artifacts"), path / "artifacts"),
            changes=self._differ.step(path, result.tampering) if result else None,
        )

    def describe(self, paths: Iterable[Path], base: Path) -> list[FileView]:
        files = []
        for position, path in enumerate(paths):
            try:
                found = path.lstat()
            except OSError:
                continue
            size = found.st_size if stat.S_ISREG(found.st_mode) else None
            # One long list must leave previews for the steps after it.
            wanted = size and position < PREVIEWS // 4 and path.name not in (FILE_NAME, ARCHIVE)
            text = self._preview(path, found.st_size) if wanted else None
            files.append(FileView(str(path.relative_to(base)), self._folder.name(path), size, text))
        return files

    def _preview(self, path: Path, size: int) -> str | None:
        if not self._previews:
            return None
        self._previews -= 1
        try:
            with self._folder.open(path) as file:
                data = file.read(PREVIEW_BYTES if size <= PREVIEW_BYTES else PREVIEW_BYTES // 2)
                if size > PREVIEW_BYTES:
                    file.seek(size - PREVIEW_BYTES // 2)
                    data += f"\n[... {size - PREVIEW_BYTES:,} bytes left out ...]\n".encode()
                    data += file.read(PREVIEW_BYTES // 2)
        except NotFound:
            return None
        return None if b"\0" in data else data.decode(errors="replace")

    def _trajectory(self, path: Path) -> Trajectory | str | None:
        try:
            with self._folder.open(path) as file:
                limits.OUTPUT_BYTES.check(os.fstat(file.fileno()).st_size, path.name)
                return parse_trajectory(file.read(), path.name)
        except NotFound:
            return None
        except InputError as error:
            return str(error)
