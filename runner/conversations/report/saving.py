"""Writing a report to the files that were asked for, and to the agent's own history."""

import json
import os
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from runner.common.errors import InputError, MachineError
from runner.common.files import write_atomic
from runner.conversations.report.html import to_html
from runner.conversations.report.junit import to_junit
from runner.conversations.report.markdown import to_markdown
from runner.records.test_report import SuiteReport

_FORMATS = {".md": "markdown", ".markdown": "markdown", ".xml": "junit", ".html": "html", ".htm": "html"}


def render(report: SuiteReport, form: str) -> str:
    if form == "json":
        return json.dumps(report.document(), indent=2, allow_nan=False) + "\n"
    return {"markdown": to_markdown, "junit": to_junit, "html": to_html}[form](report)


def check_output(path: Path, sources: Sequence[Path]) -> None:
    """Raise if `path` cannot be written or is one of the run's `sources`, before the run is paid for."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"--output would overwrite {path}, which this run reads. Choose another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise _unwritable(path, "it is a folder, or read-only")


def _unwritable(path: Path, cause: str | None) -> MachineError:
    return MachineError(f"{path} cannot be written: {cause}. Choose another --output.")


def write_output(report: SuiteReport, path: Path, form: str | None) -> None:
    text = render(report, form or _FORMATS.get(path.suffix.lower(), "json"))
    try:
        # Not by renaming, since the path may be a pipe or /dev/stdout.
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def save_history(report: SuiteReport) -> list[Path]:
    slug = re.sub(r"[\W_]+", "-", report.agent_name.lower())[:60].strip("-") or "agent"
    folder = Path(report.agent_config_path).parent / "results" / slug
    folder.mkdir(parents=True, exist_ok=True)
    stem = datetime.fromisoformat(report.timestamp).strftime("%Y-%m-%dT%H-%M-%S-%f")[:-3]
    paths = {"json": folder / f"{stem}.json", "markdown": folder / f"{stem}.md"}
    for form, path in paths.items():
        write_atomic(path, render(report, form))
    return list(paths.values())
