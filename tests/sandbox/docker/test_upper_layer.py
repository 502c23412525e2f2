"""Reading changes from the upper layer must agree with the engine, and give way to it when unsure."""

import pytest

from runner.sandbox.docker.containers import upper_layer
from tests.support.churn import ROUNDS, churn
from tests.support.needs import missing
from tests.support.sandboxes import sh

CHANGES = """
mkdir -p new/deep; touch new/deep/conftest.py "new/a b"; ln -s /etc new/link; mkfifo new/pipe
echo >> /etc/passwd; chmod 700 /usr/bin/head; rm /usr/bin/tar; ln -sf cat /usr/bin/tac
rm -r /etc/apt; mkdir -p /etc/apt/apt.conf.d; mv /etc/default /etc/moved; rm -r /etc/skel; touch /etc/skel
"""


@pytest.fixture
def readable(docker, start):
    if upper_layer.read_changes(docker.engine, start().name) is None:
        missing("The engine's layers can be read only by root, with overlay2 on this machine.")


def test_the_engine_gives_the_same_list(readable, docker, start, monkeypatch):
    first = start()
    sh(first, "rm -r /etc/default; mkdir /etc/default; touch /etc/default/mine; rm /usr/bin/tail")
    snapshot = first.snapshot(keep_running=False)
    sandbox = start(snapshot)
    docker.discard(snapshot)
    sh(sandbox, f"{CHANGES}touch /usr/bin/tail; mkdir /etc/default")
    read = {change.path: change.kind for change in sandbox.changes()}
    monkeypatch.setattr(upper_layer, "_can_read_opaque_mark", lambda: False)
    assert upper_layer.read_changes(docker.engine, sandbox.name) is None
    assert read == {change.path: change.kind for change in sandbox.changes()}
    assert read["/etc/default/mine"] == read["/etc/apt/trusted.gpg.d"] == "deleted"
    assert read["/usr/bin/tail"] == "added"


def test_the_engine_lists_changes_while_files_change(start, monkeypatch):
    monkeypatch.setattr(upper_layer, "_can_read_opaque_mark", lambda: False)
    sandbox = churn(start())
    for _ in range(ROUNDS):
        assert "/app/still" in [change.path for change in sandbox.changes()]


def test_a_change_that_keeps_size_and_time_is_seen(readable, start):
    sandbox = start()
    sh(sandbox, "cp -p /usr/bin/tac old; printf x 1<>/usr/bin/tac; touch -r old /usr/bin/tac")
    assert {change.path: change.kind for change in sandbox.changes()}["/usr/bin/tac"] == "modified"


@pytest.mark.parametrize(
    "info",
    [
        {"Driver": "overlayfs", "DriverStatus": None},
        {"Driver": "overlay2", "DriverStatus": [["Native Overlay Diff", "false"]]},
        {"Driver": "overlay2", "DriverStatus": [["Native Overlay Diff", "true"], ["userxattr", "true"]]},
    ],
)
def test_other_kinds_of_storage_are_left_to_the_engine(docker, start, monkeypatch, info):
    sandbox = start()
    monkeypatch.setattr(docker.engine, "info", info)
    assert upper_layer.read_changes(docker.engine, sandbox.name) is None
