"""Run AI agents on containerised tasks, grade them, and prove the tasks sound.

The public API is the names in `__all__` (see docs/reference/python.md). Each is imported on first use.
No submodule is public, but for those of `runner.integrations`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.agents.workbench import Workbench
    from runner.api import review, run, validate
    from runner.authoring.review import Review
    from runner.authoring.validate.results import Validation
    from runner.bundle.datasets import dataset
    from runner.common.errors import InputError, MachineError, RunnerError
    from runner.conversations.grader import GraderContext, GraderResult, PriorTurn, ToolInvocation
    from runner.job.episode import Episode
    from runner.job.rollout import Rollout
    from runner.job.session import Session
    from runner.models.failures import ProviderDown
    from runner.records.job import Job, load_job
    from runner.records.trial import TrialResult

__version__ = "0.1.0"
__all__ = [
    "Episode", "GraderContext", "GraderResult", "InputError", "Job", "MachineError", "PriorTurn",
    "ProviderDown", "Review", "Rollout", "RunnerError", "Session", "ToolInvocation", "TrialResult",
    "Validation", "Workbench", "dataset", "load_job", "review", "run", "validate",
]  # fmt: skip

_HOMES = {
    "agents.workbench": ("Workbench",),
    "api": ("review", "run", "validate"),
    "authoring.review": ("Review",),
    "authoring.validate.results": ("Validation",),
    "bundle.datasets": ("dataset",),
    "conversations.grader": ("GraderContext", "GraderResult", "PriorTurn", "ToolInvocation"),
    "common.errors": ("InputError", "MachineError", "RunnerError"),
    "job.episode": ("Episode",),
    "job.rollout": ("Rollout",),
    "job.session": ("Session",),
    "models.failures": ("ProviderDown",),
    "records.job": ("Job", "load_job"),
    "records.trial": ("TrialResult",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"runner.{module}"), name)
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
