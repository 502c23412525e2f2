"""Finding the other tries of a trial: those set aside in `tries/`, and the one that counts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from runner.common.errors import InputError
from runner.records import store
from runner.records.job import slot_of
from runner.records.trial import TrialResult
from runner.viewer.folder import entries, read_unlinked_trial

# Only a try's result says whose it is, so no more than this many of one task are read.
MOST_READ = 2_000


def earlier_tries(job: Path) -> list[Path]:
    tries = [] if os.path.islink(job / store.TRIES) else entries(job / store.TRIES)
    return [Path(entry.path) for entry in tries if entry.is_dir(follow_symlinks=False)]


def other_tries(job: Path, trial: TrialResult) -> list[TrialResult]:
    """In the order in which they ran."""
    assert trial.dir
    stem = trial.dir.name.rpartition("__")[0]
    found = list(_same_slot(trial, [path for path in earlier_tries(job) if path.name.startswith(stem)]))
    found.sort(key=lambda one: one.started_at.timestamp() if one.started_at else 0)
    if trial.dir.parent != job:
        counted = [Path(entry.path) for entry in entries(job) if entry.name.startswith(stem)]
        found += islice(_same_slot(trial, counted), 1)
    return found


def _same_slot(trial: TrialResult, folders: list[Path]) -> Iterator[TrialResult]:
    for folder in folders[:MOST_READ]:
        with suppress(InputError):
            if folder != trial.dir and slot_of(other := read_unlinked_trial(folder)) == slot_of(trial):
                yield other
