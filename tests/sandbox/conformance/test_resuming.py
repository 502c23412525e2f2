"""Resumable snapshots: a line of sandboxes that has the files and the changes of a single one."""

import random

import pytest

from runner.sandbox.docker.containers import snapshots as docker_snapshots
from runner.sandbox.native import snapshots as native_snapshots
from runner.sandbox.protocol import Command, Resources, StoragePassed
from tests.support.sandboxes import sh

GIVEN = "mkdir -p /w/a/a /w/a/b /w/b; for f in a/a/a a/a/b a/b/a a/c b/a b/b c; do echo given > /w/$f; done"
LISTING = r"find /w -printf '%p %y %m %l\n' -type f -exec cat {} \;  | sort"


@pytest.fixture(autouse=True)
def shallow_stacks(monkeypatch):
    monkeypatch.setattr(native_snapshots, "MERGED_AT_ONCE", 2)
    monkeypatch.setattr(docker_snapshots, "MOST_STACKED", 4)


@pytest.fixture
def given(start, snapshot):
    sandbox = start()
    sh(sandbox, GIVEN)
    return snapshot(sandbox)


@pytest.fixture
def resume(backend, start):
    def resume(sandbox, **spec):
        taken = sandbox.snapshot(keep_running=False, resumable=True)
        try:
            return start(taken, **spec)
        finally:
            backend.discard(taken)

    return resume


def changes(sandbox):
    return {one.path: one.kind for one in sandbox.changes() if one.path.startswith("/w/")}


def test_a_folder_that_is_deleted_and_later_made_again_has_lost_its_files(start, given, resume):
    sandbox = start(given)
    for command in (
        "rm -r /w/a /w/b; touch /w/b /w/gone; mkdir -p /w/new/in",
        "mkdir /w/a; echo mine > /w/a/c; rm /w/b /w/gone; mkdir /w/b",
        "mkdir /w/a/a; touch /w/a/a/b /w/a/a/new; rm -r /w/new; ln -s a /w/new",
        "rm /w/c",
    ):
        sh(sandbox, command)
        sandbox = resume(sandbox)
    assert changes(sandbox) == {
        **dict.fromkeys(["/w/a", "/w/a/c", "/w/a/a", "/w/a/a/b", "/w/b"], "modified"),
        **dict.fromkeys(["/w/a/a/a", "/w/a/b", "/w/b/a", "/w/b/b", "/w/c"], "deleted"),
        **dict.fromkeys(["/w/a/a/new", "/w/new"], "added"),
    }
    assert sh(sandbox, "cd /w; find * | sort | xargs; cat a/c") == "a a/a a/a/b a/a/new a/c b new\nmine"


def test_random_edits_end_as_they_do_in_one_sandbox(backend, start, given, resume):
    chance = random.Random(18)
    edits = ("rm -rf {}", "mkdir -p {}", "rm -rf {0}; mkdir {0}", "echo edited > {}", "rm -rf {0}; touch {0}")

    def edit():
        path = "/".join(["/w", *chance.choices("abc", k=chance.randint(1, 3))])
        return chance.choice(edits).format(path)

    for _ in range(2 if backend.name == "native" else 1):
        single, resumed = start(given), start(given)
        for _ in range(9 if backend.name == "native" else 3):
            command = Command(["bash", "-c", "; ".join(edit() for _ in range(4))])
            single.run(command), resumed.run(command)
            resumed = resume(resumed)
            assert changes(resumed) == changes(single)
        assert sh(resumed, LISTING) == sh(single, LISTING)


def test_after_a_plain_snapshot_changes_count_afresh(start, given, resume, snapshot):
    sandbox = start(given)
    sh(sandbox, "touch /w/early")
    later = start(snapshot(resume(sandbox)))
    sh(later, "rm /w/early")
    assert changes(later) == {"/w/early": "deleted"}


def test_the_storage_limit_counts_each_file_of_the_line_once(backend, start, resume):
    if backend.name != "native":
        pytest.skip("an engine measures one container at a time")
    limit = {"resources": Resources(storage_mb=5)}
    sandbox = start(**limit)
    for _ in range(3):
        sh(sandbox, "head -c 3M /dev/zero > /one")
        sandbox = resume(sandbox, **limit)
    with pytest.raises(StoragePassed):
        sh(sandbox, "head -c 3M /dev/zero > /two")
