import os

import pytest

from runner.sandbox.archive import Member, emptied
from runner.sandbox.protocol import SandboxError, SandboxWrecked
from tests.support.sandboxes import fetch, run, sh


def test_files_go_in_and_come_out_unchanged(sandbox):
    data, odd = os.urandom(2 << 20), "é \n'" + "long" * 40
    sandbox.put([Member("/new/deep/data", data, 0o640), Member(f"/new/{odd}", b""), Member("/new/hollow")])
    found = fetch(sandbox, "/new")
    assert next(iter(found)) == "new"
    assert set(found) == {"new", "new/deep", "new/deep/data", f"new/{odd}", "new/hollow"}
    header, content = found["new/deep/data"]
    assert (header.mode & 0o7777, content == data) == (0o640, True)
    assert list(fetch(sandbox, "/new/deep/data")) == ["data"]


def test_files_given_at_start_are_there_for_the_first_command(start):
    assert sh(start(files=[Member("/app/hello", b"#!/bin/sh\necho hello\n")]), ["./hello"]) == "hello"


def test_put_keeps_owners_modes_times_and_links(second_user, sandbox):
    owned = Member("/app/file", b"x", 0o4750, owner=(1234, 77), modified=1_000_000)
    sandbox.put([owned, Member("/app/soft", link="file")])
    assert sh(sandbox, "stat -c '%u %g %a %Y' file; readlink soft") == "1234 77 4750 1000000\nfile"
    header, _ = fetch(sandbox, "/app/file")["file"]
    assert (header.uid, header.gid) == (1234, 77)


def test_put_replaces_all_but_a_folder_with_a_folder(sandbox):
    sh(sandbox, "mkdir -p merged was-folder/x full/x; touch merged/old was-file; echo safe > target")
    sh(sandbox, "ln -s target was-link; ln -s merged was-folder-link; mkfifo was-pipe")
    names = ["was-folder", "was-link", "was-pipe"]
    folders = [Member(f"/app/{name}") for name in ("merged", "was-file", "was-folder-link")]
    sandbox.put([*(Member(f"/app/{name}", b"new") for name in names), *folders, emptied("/app/full")])
    assert sh(sandbox, ["cat", *names, "target"]) == "newnewnewsafe"
    kinds = sh(sandbox, "stat -c %F was-file was-folder-link; ls merged; ls -A full")
    assert kinds.split() == ["directory", "directory", "old"]


def test_links_on_the_way_resolve_inside_the_sandbox(sandbox, tmp_path):
    (tmp_path / "host-file").write_text("host")
    sh(sandbox, f"mkdir -p {tmp_path}; ln -s {tmp_path} absolute; ln -s ../../../../..{tmp_path} relative")
    sandbox.put([Member("/app/absolute/one", b"1"), Member("/app/relative/two", b"2")])
    assert sh(sandbox, f"cat {tmp_path}/*") == "12"
    assert os.listdir(tmp_path) == ["host-file"]
    assert fetch(sandbox, "/app/relative/one")["one"][1] == b"1"
    with pytest.raises(FileNotFoundError):
        fetch(sandbox, "/app/absolute/host-file")


def test_get_describes_links_and_pipes_without_opening_them(sandbox):
    sh(sandbox, "ln -s /etc/passwd link; ln -s /etc folder-link; mkfifo pipe")
    found = fetch(sandbox, "/app")
    assert set(found) == {"app", "app/link", "app/folder-link", "app/pipe"}
    assert found["app/pipe"][0].isfifo()
    for name, target in (("link", "/etc/passwd"), ("folder-link", "/etc")):
        ((header, _),) = fetch(sandbox, f"/app/{name}").values()
        assert (header.name, header.issym(), header.linkname) == (name, True, target)
    assert fetch(sandbox, "/app/pipe")["pipe"][0].isfifo()


def test_get_of_what_is_not_there(sandbox):
    sh(sandbox, "touch file; ln -s loop loop")
    for path in ("/app/nothing", "/nothing/at/all", "/app/file/below", "/app/loop/below"):
        with pytest.raises(FileNotFoundError):
            fetch(sandbox, path)


def test_get_may_be_left_early(sandbox):
    sh(sandbox, "head -c 20000000 /dev/zero > big")
    with sandbox.get("/app/big") as files:
        assert next(files)[1].read(3) == bytes(3)
    assert sh(sandbox, "echo alive") == "alive"


def test_content_may_be_read_in_part_or_not_at_all(sandbox):
    sh(
        sandbox,
        "mkdir d; cd d; head -c 700000 /dev/urandom > a; truncate -s 3M b; echo -n last >> b; echo -n c > c",
    )
    with sandbox.get("/app/d") as files:
        starts = {info.name: content.read(1) for info, content in files if info.name != "d/a"}
    assert starts == {"d": b"", "d/b": b"\0", "d/c": b"c"}
    assert fetch(sandbox, "/app/d/b")["b"][1] == bytes(3 << 20) + b"last"


def test_a_request_that_fails_or_is_left_early_does_not_disturb_the_next(sandbox):
    def leave_early():
        with sandbox.get("/usr") as files:
            next(files)

    def fail_to_put():
        with pytest.raises((SandboxError, SandboxWrecked)):
            sandbox.put([Member("/etc/passwd/x", b""), Member("/app/big", bytes(1 << 20))])

    def fail_to_get():
        with pytest.raises(FileNotFoundError):
            fetch(sandbox, "/nothing")

    disturbances = [leave_early, fail_to_put, fail_to_get, lambda: sh(sandbox, "(sleep 0.05; echo late) &")]
    for number, disturb in enumerate(disturbances):
        disturb()
        sandbox.put([Member("/app/n", b"%d" % number)])
        disturb()
        assert sh(sandbox, "cat n") == str(number)
        disturb()
        assert fetch(sandbox, "/app/n")["n"][1] == b"%d" % number


def test_copying_needs_neither_programs_nor_permissions(sandbox):
    sh(sandbox, "mkdir shut; echo x > shut/file; chmod 0 shut/file shut; cd /usr/bin; rm tar cat sh mkdir rm")
    sandbox.put([Member("/app/shut/more", b"y")])
    found = fetch(sandbox, "/app/shut")
    assert (found["shut/file"][1], found["shut/more"][1]) == (b"x\n", b"y")


@pytest.mark.parametrize("damage", ["touch /logs", "ln -s /logs /logs"])
def test_files_that_an_agent_put_in_the_way_are_its_own_fault(sandbox, damage):
    sh(sandbox, damage, by_agent=True)
    with pytest.raises(SandboxWrecked):
        sandbox.put([Member("/logs/verifier/file", b"")])


def test_changes(sandbox):
    sh(sandbox, "mkdir new; touch new/file gone; rm gone /usr/bin/tar; echo >> /etc/passwd; cat /etc/group")
    changes = {change.path: change.kind for change in sandbox.changes()}
    assert changes["/app/new/file"] == "added"
    assert changes["/etc/passwd"] == "modified"
    assert changes["/usr/bin/tar"] == "deleted"
    assert not {"/app/gone", "/etc/group", "/etc/hosts", "/etc/resolv.conf", "/proc"} & set(changes)


def test_sandboxes_share_no_files(start):
    first, second = start(), start()
    sh(first, "touch /app/mine /tmp/mine /dev/shm/mine; echo changed > /etc/passwd")
    assert (
        run(second, "ls /app/mine /tmp/mine /dev/shm/mine 2>/dev/null; grep changed /etc/passwd").text == ""
    )
