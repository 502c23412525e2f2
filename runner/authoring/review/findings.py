"""The findings that a review can make, and its results.

`docs/reference/review.md` describes each id. The attributes named like a key of the JSON are public.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from runner.authoring.review.questions import Opinion
from runner.bundle.reviews import STATUSES, Reviews, Status
from runner.bundle.task import Task

if TYPE_CHECKING:
    import pandas

Severity = Literal["error", "warning"]

# An error is certain. A warning is a matter of good practice, or rests on a guess about a script or a prompt.
SEVERITIES: Mapping[str, Severity] = {
    # The bundle's files
    "does-not-load": "error",
    "missing-file": "error",
    "no-solution": "error",
    "script-encoding": "error",
    "template-leftover": "error",
    "credential": "error",
    "unreadable-reviews": "error",
    "ignored-file": "warning",
    # task.toml
    "isolation-key": "error",
    "seed-in-shared-mode": "error",
    "unknown-key": "warning",
    "setting-in-metadata": "warning",
    "no-timeout": "warning",
    "step-timeout": "warning",
    "no-resources": "warning",
    "verifier-online": "warning",
    # Images
    "dockerfile-syntax": "error",
    "compose-syntax": "error",
    "copy-missing": "error",
    "answer-in-image": "error",
    "suspect-file-in-image": "warning",
    "later-commits": "warning",
    "untagged-base": "warning",
    "forced-architecture": "warning",
    "privileged": "warning",
    "host-mount": "warning",
    # Scripts
    "reward-not-written": "error",
    "reward-skipped": "warning",
    "status-lost": "warning",
    "grading-download": "warning",
    "unpinned-package": "warning",
    "pinned-distro-package": "warning",
    "host-cpu-count": "warning",
    # Instructions
    "empty-instruction": "error",
    "output-not-named": "error",
    "format-not-named": "warning",
    "relative-path": "warning",
    "tested-path-not-named": "warning",
    "trap-named": "warning",
    # The record
    "weights-sum": "error",
    "unknown-step": "error",
    "trap-without-solution": "error",
    "unreachable-min-reward": "error",
    "unlisted-trap": "warning",
    "mean-mismatch": "warning",
    "idle-gate": "warning",
    "metric-not-reported": "warning",
    "undeclared-output": "warning",
    "unused-waiver": "warning",
    # The set of tasks under review
    "near-copy": "warning",
    "duplicate-name": "warning",
    "no-canary": "warning",
}


@dataclass(frozen=True)
class Finding:
    id: str
    # Relative to the bundle, with forward slashes.
    file: str
    # 1 for a finding about a whole file, or about one that is missing.
    line: int
    message: str
    fix: str
    # The reason that the record gives, if it waives this finding.
    reason: str | None = None

    @property
    def severity(self) -> Severity:
        return SEVERITIES[self.id]

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("id", "severity", "file", "line", "message", "fix")}
        return fields if self.reason is None else {**fields, "reason": self.reason}


@dataclass(frozen=True)
class TaskReview:
    task: str
    path: Path
    status: Status
    findings: tuple[Finding, ...]
    waived: tuple[Finding, ...] = ()
    # The least status that passes.
    required: Status = "draft"
    # None for a bundle that does not load.
    bundle: Task | None = field(default=None, repr=False)
    reviews: Reviews = field(default_factory=Reviews, repr=False)
    model_opinions: tuple[Opinion, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def meets_requirement(self) -> bool:
        return STATUSES.index(self.status) >= STATUSES.index(self.required)

    @property
    def ok(self) -> bool:
        return not self.errors and self.meets_requirement

    @property
    def status_reason(self) -> str:
        """Why the status is what it is, and what would raise it."""
        validation = self.reviews.validation
        if not self.bundle:
            return "it does not load"
        if self.status == "draft":
            if not validation:
                cause = "no validation is recorded"
            elif validation.digest != self.bundle.digest:
                cause = f"it has changed since the validation of {validation.date[:10]}"
            else:
                cause = "its recorded validation failed"
            return f"{cause}; run runner validate --record"
        names = ", ".join(approval.by for approval in self.reviews.approvals_for(self.bundle))
        if self.status == "ready":
            return f"validated, and approved by {names}"
        return f"approved by {names}, but an error stands" if names else "nobody has approved it as it is now"

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "path": str(self.path),
            "ok": self.ok,
            "status": self.status,
            "findings": [finding.to_json() for finding in self.findings],
            "waived": [finding.to_json() for finding in self.waived],
            "model_opinions": [opinion.to_json() for opinion in self.model_opinions],
        }


@dataclass(frozen=True)
class Review:
    tasks: tuple[TaskReview, ...]

    @property
    def ok(self) -> bool:
        return all(task.ok for task in self.tasks)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "tasks": [task.to_json() for task in self.tasks]}

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each finding that stands."""
        import pandas

        columns = ["task", "status", "id", "severity", "file", "line", "message", "fix"]
        rows = [
            {"task": task.task, "status": task.status, **finding.to_json()}
            for task in self.tasks
            for finding in task.findings
        ]
        return pandas.DataFrame(rows, columns=columns)
