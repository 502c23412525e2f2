"""Running every check on every task, then applying waivers and working out each task's status."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from runner.authoring.review import (
    claims,
    compose,
    files,
    grading,
    images,
    leaks,
    packages,
    prompts,
    settings,
    suite,
)
from runner.authoring.review.findings import SEVERITIES, Finding, Review, TaskReview
from runner.authoring.review.subject import Subject, TextFile
from runner.bundle.load import find_tasks, inspect_task, require_bundles
from runner.bundle.notices import BundleError, split_place
from runner.bundle.places import PathLike
from runner.bundle.record import Waiver
from runner.bundle.reviews import STATUSES, Reviews, Status, read_reviews, record_approval, reviews_file
from runner.bundle.task import Task
from runner.common.errors import InputError

CHECKS = tuple(
    check
    for module in (files, settings, images, leaks, compose, packages, grading, prompts, claims)
    for check in module.CHECKS
)


def review_tasks(
    paths: PathLike | Iterable[PathLike], *, require: Status | None = None, recursive: bool = False
) -> Review:
    """Review each bundle, or folder of bundles. With `require`, a task of a lower status is not `ok`."""
    if require not in (None, *STATUSES):
        raise InputError(f"{require!r} is not a status. Use one of: {', '.join(STATUSES)}.")
    tasks, errors = find_tasks(
        [paths] if isinstance(paths, str | os.PathLike) else paths, inspect_task, recursive=recursive
    )
    require_bundles(tasks, errors)
    found: dict[Path, list[Finding]] = {}
    libraries: dict[Path, list[TextFile]] = {}
    outlines = []
    for task in tasks:
        subject = Subject(task, libraries)
        try:
            outlines.append(suite.outline(subject))
            found[task.path] = [finding for check in CHECKS for finding in check(subject)]
        except InputError as error:
            errors.append(BundleError(str(error), task.path))
    for path, finding in suite.compare([each for each in outlines if each.path in found]):
        found[path].append(finding)
    reviews = [_conclude(task, found[task.path], require or "draft") for task in tasks if task.path in found]
    return Review(tuple(sorted([*reviews, *map(_unloaded, errors)], key=lambda review: review.path)))


def approve(review: Review, by: str) -> Review:
    """Record the approval of each task in which no error stands."""
    if not by.strip():
        raise InputError("An approval needs a person's name. Give it with --by NAME.")
    return Review(tuple(_approved(each, by.strip()) for each in review.tasks))


def _approved(review: TaskReview, by: str) -> TaskReview:
    if not review.bundle or review.errors:
        return review
    reviews = record_approval(review.bundle, by)
    return replace(review, reviews=reviews, status=reviews.status(review.bundle))


def _unloaded(error: BundleError) -> TaskReview:
    named = re.match(rf"{re.escape(str(error.path))}/(.+?)(?::\d+)?:? ", str(error))
    file = named[1] if named else "task.toml"
    line, text = split_place(error, error.path / file)
    cause, stop, fix = text.rpartition(". ")
    message, fix = (f"{cause}.", fix) if stop else (text, "Correct it.")
    finding = Finding("does-not-load", file, line or 1, message, fix)
    return TaskReview(error.path.name, error.path, "draft", (finding,))


def _conclude(task: Task, found: list[Finding], required: Status) -> TaskReview:
    subject = Subject(task, {})
    findings = _with_waivers(subject, list(dict.fromkeys(found)))
    try:
        reviews = read_reviews(task)
    except InputError as error:
        reviews, file = Reviews(), reviews_file(task)
        fix = "Until then the task is a draft."
        findings.append(subject.finding("unreadable-reviews", file, *split_place(error, file), fix))
    findings.sort(key=lambda finding: (finding.severity, finding.file, finding.line, finding.id))
    standing = tuple(finding for finding in findings if finding.reason is None)
    return TaskReview(
        task=task.name,
        path=task.path,
        status=reviews.status(task, errors_stand=any(each.severity == "error" for each in standing)),
        findings=standing,
        waived=tuple(finding for finding in findings if finding.reason is not None),
        required=required,
        bundle=task,
        reviews=reviews,
    )


def _with_waivers(subject: Subject, findings: Sequence[Finding]) -> list[Finding]:
    waivers = subject.task.record.waivers
    # A waiver would not make these bundles run.
    fatal = {notice.id for notice in subject.task.warnings if notice.fatal}

    def covers(waiver: Waiver, finding: Finding) -> bool:
        return waiver.id == finding.id and waiver.id not in fatal and waiver.file in (None, finding.file)

    marked = [
        replace(finding, reason=next((each.reason for each in waivers if covers(each, finding)), None))
        for finding in findings
    ]
    for index, waiver in enumerate(waivers):
        # Whether the set's findings arise depends on which tasks are reviewed together.
        if waiver.id not in suite.IDS and not any(covers(waiver, finding) for finding in findings):
            cause = "matches no finding" if waiver.id in SEVERITIES else "names no known finding"
            cause = "cannot apply, since the bundle would not run" if waiver.id in fatal else cause
            message = f"the waiver of {waiver.id} {cause}."
            marked.append(
                subject.in_record("unused-waiver", ("waivers", index), message, "Remove or correct it.")
            )
    return marked
