"""What an agent leaves running may change files at any moment. That must not make a call fail."""

import pytest

from runner.sandbox.archive import Member, emptied
from tests.support.churn import ROUNDS, await_churn, churn
from tests.support.sandboxes import fetch, sh


@pytest.fixture
def churning(sandbox):
    return churn(sandbox)


@pytest.mark.slow
def test_put_replaces_a_folder_that_is_being_written(churning):
    for _ in range(ROUNDS):
        churning.put([emptied("/app/busy"), Member("/app/busy/given", b"x")])
        await_churn(churning)
    assert sh(churning, "cat /app/busy/given") == "x"


def test_get_gives_a_whole_tar_of_files_that_are_changing(churning):
    for _ in range(ROUNDS):
        assert fetch(churning, "/app")["app/still"][1] == b"kept"


def test_processes_go_on_after_a_get_that_failed_or_was_left_early(churning):
    with pytest.raises(FileNotFoundError):
        fetch(churning, "/app/nothing")
    with churning.get("/usr") as files:
        assert next(files)[0].name == "usr"
    sh(churning, "mv /app/busy /app/old")
    await_churn(churning)


def test_changes_are_listed_while_files_change(churning):
    for _ in range(ROUNDS):
        assert "/app/still" in [change.path for change in churning.changes()]


@pytest.mark.parametrize("keep_running", [False, True])
def test_a_snapshot_is_taken_while_files_change(churning, start, snapshot, keep_running):
    assert sh(start(snapshot(churning, keep_running)), "cat /app/still") == "kept"
