"""`reviews.json`: a bundle's validation and approvals, each tied to the digest that it was given for."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from runner import __version__
from runner.bundle.contents import digest_of
from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.common.files import read_json, refuse_newer, write_json
from runner.common.strict import StrictModel, Text, dotted, faults_in

FORMAT = 1
Status = Literal["draft", "validated", "ready"]
STATUSES: tuple[Status, ...] = ("draft", "validated", "ready")


class RecordedCheck(StrictModel):
    name: str
    status: Literal["passed", "failed", "warning", "skipped"]
    detail: str = ""


class RecordedValidation(StrictModel):
    digest: str
    date: str
    runner_version: str
    backend: str
    image: str
    seeds: tuple[int, ...]
    checks: tuple[RecordedCheck, ...]
    # The least that each trap lost on any seed.
    trap_losses: dict[str, float] = {}

    @property
    def passed(self) -> bool:
        statuses = {check.status for check in self.checks}
        return "passed" in statuses and "failed" not in statuses


class Approval(StrictModel):
    digest: str
    date: str
    by: Text


class Reviews(StrictModel):
    format: int = FORMAT
    # The latest, which may be for an earlier digest.
    validation: RecordedValidation | None = None
    approvals: tuple[Approval, ...] = ()

    def approvals_for(self, task: Task) -> list[Approval]:
        return [approval for approval in self.approvals if approval.digest == task.digest]

    def status(self, task: Task, *, errors_stand: bool = False) -> Status:
        """`errors_stand` is whether a review finds an error that is not waived."""
        if not (self.validation and self.validation.passed and self.validation.digest == task.digest):
            return "draft"
        return "ready" if self.approvals_for(task) and not errors_stand else "validated"


def reviews_file(task: Task) -> Path:
    return task.path / "reviews.json"


def read_reviews(task: Task) -> Reviews:
    file = reviews_file(task)
    if not file.exists():
        return Reviews()
    document = read_json(file)
    refuse_newer(document, FORMAT, file)
    fix = "Restore the file, or delete it and run: runner validate --record"
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{file} has no valid format number. {fix}")
    try:
        return Reviews.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{file} is damaged at {dotted(faults_in(error, document)[0][0])}. {fix}") from None


def record_validation(
    task: Task,
    *,
    checks: Sequence[RecordedCheck],
    trap_losses: Mapping[str, float],
    seeds: Sequence[int],
    backend: str,
    image: str,
) -> RecordedValidation:
    """Store a full validation, passed or not. `task.digest` must have been read before it began."""
    validation = RecordedValidation(
        digest=task.digest,
        date=_now(),
        runner_version=__version__,
        backend=backend,
        image=image,
        seeds=tuple(seeds),
        checks=tuple(checks),
        trap_losses=dict(trap_losses),
    )
    _write(task, Reviews(validation=validation, approvals=read_reviews(task).approvals))
    return validation


def record_approval(task: Task, by: str) -> Reviews:
    reviews = read_reviews(task)
    approval = Approval(digest=task.digest, date=_now(), by=by)
    others = [each for each in reviews.approvals if (each.digest, each.by) != (task.digest, by)]
    reviews = Reviews(validation=reviews.validation, approvals=(*others, approval))
    _write(task, reviews)
    return reviews


def _write(task: Task, reviews: Reviews) -> None:
    if digest_of(task.path, task.uses, task.conventions) != task.digest:
        raise InputError(
            f"{task.path} changed while it was being checked, so nothing is recorded. Run it again."
        )
    write_json(reviews_file(task), reviews.model_dump(mode="json"))


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
