"""Finds and removes what runners that were killed left behind. Live runs are spared."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from runner.common.claims import abandoned
from runner.sandbox.native.cgroups import hierarchies, remove_group
from runner.sandbox.native.ids import IdMap, choose_ids, single_id
from runner.sandbox.native.store import SandboxStore, home_place, places, store_folder, translated

# Its writer may be on another machine, so only age tells that a half-written tar is dead.
_DRAFT_SECONDS = 24 * 3600


def clean(dry_run: bool) -> list[str]:
    """Remove the leftovers, unless `dry_run`, and name each."""
    found = list(_cgroups(dry_run))
    for ids in dict.fromkeys([choose_ids(), single_id()]):
        for place in places():
            found += _run_folders(place, ids, dry_run)
        found += _drafts(store_folder(home_place(), ids) / "tars", dry_run)
    return found


def _cgroups(dry_run: bool) -> Iterator[str]:
    for tree in hierarchies():
        if os.access(tree.folder, os.W_OK):
            for folder in abandoned(tree.folder):
                if not dry_run:
                    remove_group(folder)
                if dry_run or not folder.exists():
                    yield f"cgroup {folder}"


def _run_folders(place: Path, ids: IdMap, dry_run: bool) -> Iterator[str]:
    for folder in abandoned(store_folder(place, ids) / "runs"):
        if not dry_run:
            # Its files belong to the mapped ids, so only a file worker can delete them.
            with closing(SandboxStore(place, ids)) as store, translated(f"remove {folder}"):
                store.file_worker.call("remove", f"runs/{folder.name}")
        yield f"folder {folder}"


def _drafts(tars: Path, dry_run: bool) -> Iterator[str]:
    for folder in tars.glob(".draft-*"):
        if time.time() - folder.stat().st_mtime > _DRAFT_SECONDS:
            if not dry_run:
                shutil.rmtree(folder)
            yield f"folder {folder}"
