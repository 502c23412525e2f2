"""What a session's trial or episode came to, and the job folder in which a session keeps them."""

import json
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.common.errors import InputError
from runner.common.files import write_json
from runner.records import store
from runner.records.job import read_trials
from runner.records.trajectory import FILE_NAME
from runner.records.trial import TrialResult, step_folder


@dataclass(frozen=True)
class Rollout:
    """A finished trial or episode."""

    # Its status, error, steps and reasons. `dir` is None unless the session keeps trials.
    result: TrialResult
    # By step, in ATIF. A script leaves none.
    trajectories: dict[str, dict[str, Any]]

    @property
    def score(self) -> float | None:
        """None for an error, which is not a zero."""
        return self.result.score

    @property
    def rewards(self) -> dict[str, float]:
        """Each metric, and the score as `reward`."""
        return {**self.result.metrics, **({} if self.score is None else {"reward": self.score})}


def read_trajectories(folder: Path, result: TrialResult) -> dict[str, dict[str, Any]]:
    files = {
        step.name: step_folder(folder, step.name, len(result.steps)) / "agent" / FILE_NAME
        for step in result.steps
    }
    return {name: json.loads(file.read_bytes()) for name, file in files.items() if file.is_file()}


class KeptJob:
    """A job with no plan, to which any number of sessions add trials."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / "config.json").exists():
                write_json(folder / "config.json", {"job_name": folder.name})
        except OSError as error:
            raise InputError(f"keep_in is {folder}, which cannot hold trials: {error.strerror}.") from None
        self._attempts = Counter((one.task, one.seed, one.agent) for one in read_trials(folder, None, []))

    def add(self, folder: Path, result: TrialResult) -> None:
        """Write the result of a trial whose folder is in the job."""
        with self._lock:
            self._attempts[result.task, result.seed, result.agent] += 1
            result.attempt = self._attempts[result.task, result.seed, result.agent]
        # Each is a sample of its own, which a report must not take for a repeat of another.
        result.identity = ""
        store.write_trial(folder, result)
