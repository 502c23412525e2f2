"""The files of a job folder: writing them, reading them, and the lock of the one runner that may write."""

import json
import os
import random
import re
import string
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from runner.common import locks
from runner.common.errors import InputError
from runner.common.files import json_text, write_json
from runner.common.strict import damage
from runner.records import to_harbor
from runner.records.plan import Plan
from runner.records.trial import FORMAT, Stored, TrialResult

# Earlier tries of trials that were run again. They are kept as evidence, and never count.
TRIES = "tries"
SPEND = "spend.log"
LOCK = ".lock"
# What `runner validate` found, beside its trials.
VALIDATION = "validation.json"
# What `runner report --html` writes, into whichever folder it is run from.
REPORT = "report.html"
JOB_FILES = {"config.json", "result.json", "lock.json", "job.log", TRIES, SPEND, VALIDATION, REPORT}
TRIAL_NAME = re.compile(r".*__[A-Za-z0-9]{7}")
# Our own, since a training loop may seed the shared one.
_RANDOM = random.Random()

Record = TypeVar("Record", bound=Stored)


class NewerFormat(InputError):
    """The file is sound, but a later runner wrote it."""


class _Ours(Stored):
    runner: TrialResult


def new_trial_folder(job: Path, task: str) -> Path:
    stem = re.sub(r"[^\w.-]", "_", task.rpartition("/")[2])[:32].lstrip(".")
    while True:
        folder = job / f"{stem}__{''.join(_RANDOM.choices(string.ascii_letters + string.digits, k=7))}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


def write_trial(folder: Path, result: TrialResult) -> None:
    """Write a trial's files. `result.json` goes last: a folder without it is a trial that did not finish."""
    document = to_harbor.trial_document(result, folder)
    (folder / "config.json").write_text(json_text(document["config"]))
    if result.status == "graded":
        score = {} if result.score is None else {"reward": result.score}
        (folder / "reward.json").write_text(json_text({**result.metrics, **score}))
    if result.error:
        (folder / "exception.txt").write_text(f"{result.error.cause}\n", "utf-8", "backslashreplace")
    write_json(folder / "result.json", {**document, "runner": result.model_dump(mode="json")}, durable=True)
    result.dir = folder


def read_trial(folder: Path) -> TrialResult:
    """One of our trials, or Harbor's. Raises InputError for a file that is neither."""
    # Parsing straight into the model halves the time to open a large job. The long way names the fault.
    if os.path.isfile(name := f"{folder}/result.json"):
        with suppress(OSError, ValidationError), open(name, "rb", buffering=0) as file:
            if (result := _Ours.model_validate_json(file.read()).runner).format <= FORMAT:
                result.dir = folder
                return result
    path = Path(name)
    document = _read_document(path)
    if "runner" in document:
        result = _ours(TrialResult, document, path)
    else:
        from runner.records.from_harbor import harbor_trial

        try:
            result = harbor_trial(document)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
    result.dir = folder
    return result


def write_plan(job: Path, plan: Plan) -> None:
    document = {**to_harbor.job_config(plan, job), "runner": plan.model_dump(mode="json")}
    write_json(job / "config.json", document, durable=True)


def read_plan(job: Path) -> Plan | None:
    """The job's plan. None for a job of Harbor's, a session's kept trials, and a validation."""
    if (job / VALIDATION).is_file():
        _refuse_newer(_read_document(job / VALIDATION), job / VALIDATION)
    document = _read_document(job / "config.json")
    return _ours(Plan, document, job / "config.json") if "runner" in document else None


def _read_document(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path} is missing, or is not a regular file.")
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise InputError(f"{path} is torn, or is not a JSON object. Restore it, or move it away.")
    return document


def _ours(model: type[Record], document: dict[str, Any], path: Path) -> Record:
    fields = document["runner"]
    _refuse_newer(fields, path)
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged at {damage(error, 'runner')}. Restore it, or move it away."
        ) from None


def _refuse_newer(fields: object, path: Path) -> None:
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormat(
            f"{path} is in format {version}, and this runner reads up to {FORMAT}. Upgrade runner."
        )


def set_aside(trial: Path) -> Path:
    """Move a trial's folder to `tries/`, where it no longer counts, and return its new place."""
    tries = trial.parent / TRIES
    tries.mkdir(exist_ok=True)
    target = tries / trial.name
    while target.exists():
        target = target.with_name(f"{target.name}+")
    return trial.rename(target)


@contextmanager
def writing(job: Path) -> Iterator[None]:
    """Be the job's only writer. The kernel lets go of the lock however this process ends."""
    with (job / LOCK).open("a") as lock:
        # More than one try, since a reader that asks `is_running` holds the lock for an instant.
        for _ in range(20):
            if locks.try_lock(lock):
                break
            time.sleep(0.05)
        else:
            raise InputError(f"Another runner is writing to {job}. Wait for it, or stop it first.")
        yield


def is_running(job: Path) -> bool:
    with suppress(OSError):
        if (job / LOCK).is_file():
            with (job / LOCK).open() as lock:
                return not locks.try_lock(lock, shared=True)
    return False
