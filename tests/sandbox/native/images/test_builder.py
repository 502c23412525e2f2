import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import zstandard

from runner.common.errors import Cancelled
from runner.sandbox.backends import open_backend
from runner.sandbox.native.images.copying import changed_mode
from runner.sandbox.protocol import BackendOptions, BuildError, ImageSource
from tests.support.advice import raises_advised
from tests.support.bundles import BASE
from tests.support.images import build, digest, output, source, tar, tree
from tests.support.needs import need_second_user
from tests.support.web import Handler, Site, serving

BUILD = """
import pathlib, sys
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import ImageSource
folder, backend = pathlib.Path(sys.argv[1]), open_backend("native")
print(backend.build(ImageSource(dockerfile=folder / "Dockerfile", context=folder), lambda _: None).id)
print(*{"httpx", "pydantic", "zstandard", "pysequoia", "docker"} & set(sys.modules))
backend.close()
"""


def other_runner(folder):
    return subprocess.Popen([sys.executable, "-c", BUILD, folder], stdout=subprocess.PIPE, text=True)


@contextmanager
def gate():
    """A server that counts the builds which call it, and holds them until it is opened."""

    class Gate(Handler):
        def do_GET(self):
            server.seen.append(self.path)
            server.reached.set()
            server.opened.wait(120)
            self.answer(b"")

    with serving(Gate) as server:
        server.reached, server.opened = threading.Event(), threading.Event()
        server.call = f"python -c 'import urllib.request as r; r.urlopen(\"{server.url}/FRESH\")'"
        try:
            yield server
        finally:
            server.opened.set()


def steps_run(native, image_source):
    said = []
    native.build(image_source, said.append)
    return [line.split()[1] for line in said if line.startswith("Dockerfile:")]


def test_only_what_changed_is_built_again(native, tmp_path):
    dockerfile = "FROM BASE\nRUN : FRESH\nCOPY a /\nARG N=1\nRUN : $N"
    made = source(tmp_path, dockerfile, {"a": "1", "unused": "1"})
    assert steps_run(native, made) == ["RUN", "COPY", "RUN"]
    (tmp_path / "unused").write_text("2")
    os.utime(tmp_path / "a", (1, 1))
    assert steps_run(native, made) == []
    assert steps_run(native, ImageSource(**{**vars(made), "build_args": (("N", "2"),)})) == ["RUN"]
    (tmp_path / "a").write_text("2")
    assert steps_run(native, made) == ["COPY", "RUN"]


def test_a_cached_build_announces_its_base_and_imports_nothing_heavy(native, tmp_path):
    made, said = source(tmp_path, "FROM BASE\nCOPY a /\nRUN true", {"a": "a"}), []
    image = native.build(made, lambda _: None)
    assert native.build(made, said.append) == image
    assert [line.partition(": ")[0] for line in said] == [f"Using the stand-in base in place of {BASE}"]
    assert other_runner(tmp_path).communicate()[0].split() == [image.id]


def test_one_build_serves_threads_and_other_runners(native, tmp_path):
    with gate() as server, ThreadPoolExecutor(3) as pool:
        made = source(tmp_path, f"FROM BASE\nRUN {server.call}")
        other = other_runner(tmp_path)
        assert server.reached.wait(300)
        waiting = threading.Semaphore(0)
        builds = [
            pool.submit(native.build, made, lambda line: "RUN" in line and waiting.release()) for _ in "abc"
        ]
        assert all(waiting.acquire(timeout=120) for _ in builds)
        server.opened.set()
        assert {each.result().id for each in builds} == {other.communicate()[0].strip()}
        assert len(server.seen) == 1


def test_a_killed_build_leaves_no_half_layer(native, tmp_path):
    with gate() as server:
        made = source(tmp_path, f"FROM BASE\nRUN echo a >> /log; {server.call}; echo b >> /log")
        with other_runner(tmp_path) as other:
            assert server.reached.wait(300)
            other.kill()
        server.opened.set()
        assert output(native, native.build(made, lambda _: None), "cat /log") == "a\nb\n"


def test_close_ends_a_build(native, tmp_path):
    with gate() as server, ThreadPoolExecutor(1) as pool, closing(open_backend("native")) as backend:
        building = pool.submit(build, backend, tmp_path, f"FROM BASE\nRUN {server.call}")
        assert server.reached.wait(300)
        backend.close()
        assert isinstance(building.exception(60), Cancelled)


def test_the_timeout(native, tmp_path):
    with raises_advised(
        BuildError, match=r"(?s)Dockerfile:2: RUN sleep.*limit of 1 seconds.*build_timeout_sec"
    ):
        build(native, tmp_path, "FROM BASE\nRUN sleep 600", timeout=1)


def test_a_failure_shows_only_the_end_with_no_secret_or_control_code(native, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2-secret@index.test")
    with pytest.raises(BuildError) as failure:
        build(native, tmp_path, "FROM BASE\nRUN seq 100000; echo $PIP_INDEX_URL; printf '\\033[2J'; exit 3")
    message = str(failure.value)
    assert "exited with code 3" in message
    assert message.endswith("100000\n    https://me:[masked]@index.test\n    \\x1b[2J")
    assert len(message.splitlines()) < 25


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("RUN --mount=type=cache true", "needs a folder"),
        ("RUN --mount=type=cache,target=/c,uid=app true", "takes numbers"),
        ("HEALTHCHECK true", "write HEALTHCHECK CMD"),
        ("HEALTHCHECK CMD []", "write HEALTHCHECK CMD"),
        ("HEALTHCHECK --interval=5 CMD true", "'5' is not a duration"),
        ("HEALTHCHECK --retries=-1 CMD true", "not a count"),
        ("RUN --mount=type=secret,id=a true", "does not support --mount=type=secret"),
        ("RUN --security=insecure true", "does not support --security"),
        ("ADD git@host.test:a/b.git /b", "git repository"),
        ("COPY --chown=nobody-at-all a /", "nobody-at-all is not in the image's /etc/passwd"),
        ("COPY --chmod=rwx a /", "not a mode"),
        ("COPY a Dockerfile /file", "end /file with a slash"),
        ("COPY a /etc/passwd/a", "/etc/passwd is a file"),
        ("COPY --from=3 a /", "not a stage above"),
        ("COPY --from=BASE /gone /", "/gone is not in the image"),
        ("COPY --from=ubuntu:24.04 a /", "--replace-image ubuntu:24.04=TO"),
        ("COPY ../outside /", "not in the build context"),
        ("COPY escape /", "not in the build context"),
        ("COPY loop /", "leads back to itself"),
        ("ENV A=${B:?name it}", "B has no value"),
        ("FROM --platform=linux/s390x BASE", "cannot emulate linux/s390x"),
    ],
)
def test_refusals_name_the_line(native, tmp_path, step, message):
    folder = tmp_path / "context"
    folder.mkdir()
    (tmp_path / "outside").write_text("the host's")
    (folder / "escape").symlink_to(tmp_path / "outside")
    (folder / "loop").symlink_to("loop")
    with raises_advised(BuildError, match=rf"(?s)Dockerfile:2: .*failed: .*{message}"):
        build(native, folder, f"FROM BASE\n{step}", {"a": "a"})


def test_what_only_buildkit_has(native, tmp_path):
    dockerfile = """
        FROM missing:image AS unused
        FROM BASE
        ARG TARGETOS
        COPY --parents src/./a/*.py /out/parents/
        COPY --link --exclude=*/*.md src /out/some
        COPY matches-nothing* /out/
        RUN --mount=type=cache,target=/var/cache/apt --network=none \\
            echo $TARGETOS $(ls /sys/class/net) > /out/run
        """
    found = tree(native, build(native, tmp_path, dockerfile, {"src/a/b.py": "", "src/a/c.md": ""}))
    assert [name for name in sorted(found) if name[-1] != "/"] == ["parents/a/b.py", "run", "some/a/b.py"]
    assert {"linux", "lo"} <= set(found["run"].split())
    assert "eth0" not in found["run"]


def test_a_cache_mount_has_its_owner_and_mode(native, tmp_path):
    need_second_user(native)
    dockerfile = """
        FROM BASE
        USER 7:8
        RUN --mount=type=cache,target=/out/a/b,uid=7,gid=8,mode=0700 touch /out/a/b/c
        """
    found = tree(native, build(native, tmp_path, dockerfile))
    assert found == {"a/": "755 7:8", "a/b/": "700 7:8", "a/b/c": "644 7:8"}


def test_a_whole_stage_can_be_copied(native, tmp_path):
    dockerfile = """
        FROM scratch AS a
        COPY a /out/
        COPY a /etc/hosts
        FROM scratch
        COPY --from=a / /
        COPY --from=a /*/a /out/b
        """
    assert set(tree(native, build(native, tmp_path, dockerfile, {"a": "a"}))) == {"a", "b"}


def test_add_from_a_url(native, tmp_path):
    with serving(Site) as server:
        server.files = {"/a.tar": tar({"a": b"a"}), "/b.txt": b"b"}
        url = server.url
        steps = f"ADD --checksum={digest(b'b')} {url}/b.txt /out/\nADD --unpack=true {url}/a.tar /out/"
        image = build(native, tmp_path, f"FROM scratch\n{steps}\nADD --unpack=true {url}/b.txt /out/c")
        assert tree(native, image) == {"b.txt": "600 0:0 b", "c": "600 0:0 b", "a": "644 0:0 a"}
        for step, message in {
            f"--checksum={digest(b'')} {url}/b.txt": "checksum is",
            f"{url}/c": "404",
        }.items():
            with pytest.raises(BuildError, match=message):
                build(native, tmp_path, f"FROM scratch\nADD {step} /")


def test_add_keeps_an_archive_inside_its_destination(native, tmp_path):
    files = {"a.tar.zst": zstandard.compress(tar({"../../up": b"u", "/top": b"t"}))}
    image = build(native, tmp_path, "FROM scratch\nADD a.tar.zst /out", files)
    assert set(tree(native, image)) == {"up", "top"}


def test_add_refuses_half_an_archive(native, tmp_path):
    whole = tar({"a": os.urandom(200_000), "b": b"b"}, "w:gz")
    with pytest.raises(BuildError, match=r"a\.tgz is a damaged archive"):
        build(native, tmp_path, "FROM scratch\nADD a.tgz /", {"a.tgz": whole[:100_000]})


@pytest.mark.parametrize(
    ("chmod", "before", "after"),
    [("+x", 0o644, 0o755), ("u=rwX,go=rX", 0o600, 0o644), ("a+X,o-r", 0o744, 0o751), ("g+s", 0o755, 0o2755)],
)
def test_symbolic_modes(chmod, before, after):
    assert changed_mode(chmod, before, is_folder=False) == after


def test_a_replaced_image_is_recorded_through_stages_and_later_builds(native, tmp_path):
    with closing(open_backend("native", BackendOptions({"ubuntu:24.04": "stand-in"}))) as backend:
        image = build(backend, tmp_path, "FROM ubuntu:24.04 AS a\nFROM scratch\nCOPY --from=a /etc/shells /")
    assert (
        image.replaced == build(native, tmp_path, f"FROM {image.id}").replaced == {"ubuntu:24.04": "stand-in"}
    )
