"""What `runner validate` stored beside its trials. The keys are those of its `--json`."""

import os
from pathlib import Path

from pydantic import ValidationError

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_json
from runner.common.strict import damage
from runner.records import store
from runner.records.trial import Stored


class StoredProblem(Stored):
    message: str
    reasons: list[str] = []
    fix: str = ""
    repeat: str = ""
    dir: str | None = None

    def trial(self, job: Path) -> Path | None:
        """The trial's folder in the job as it is now, which may have been moved."""
        name = Path(self.dir or "").name
        places = (job / name, job / store.TRIES / name) if store.TRIAL_NAME.match(name) else ()
        return next(filter(os.path.isdir, places), None)


class StoredCheck(Stored):
    name: str
    status: str
    detail: str = ""
    problems: list[StoredProblem] = []


class StoredTask(Stored):
    task: str
    ok: bool
    checks: list[StoredCheck] = []

    @property
    def troubled(self) -> list[StoredCheck]:
        """The checks that failed, and then those that warn."""
        return [check for status in ("failed", "warning") for check in self.checks if check.status == status]


class StoredValidation(Stored):
    # None until the validation has finished.
    ok: bool | None = None
    tasks: list[StoredTask] = []


def read_validation(job: Path) -> StoredValidation:
    """The tasks that failed come first, and then those with a warning."""
    path = job / store.VALIDATION
    try:
        found = StoredValidation.model_validate(read_json(path, limits.ARTIFACT_BYTES))
    except ValidationError as error:
        raise InputError(f"{path} is damaged at {damage(error)}. Validate again.") from None
    found.tasks.sort(key=lambda task: (task.ok, not task.troubled))
    return found
