"""What is particular to building on Docker. tests/sandbox/test_same_builds.py covers the language."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from runner.sandbox.docker.images import store
from runner.sandbox.protocol import BuildError, SandboxError
from tests.support.advice import raises_advised
from tests.support.engines import TINY, opened, switchboard, tiny_image
from tests.support.images import build, fresh_name, output, source
from tests.support.needs import missing
from tests.support.sandboxes import eventually

PASSWORD = "open-sesame"


@pytest.fixture(params=["classic", "buildkit"])
def builder(request, tiny, monkeypatch):
    """Debian's docker program has BuildKit built in. Others need the buildx plug-in."""
    monkeypatch.setenv("DOCKER_BUILDKIT", str(int(request.param == "buildkit")))
    monkeypatch.setenv("PATH", f"/usr/bin:{os.environ['PATH']}")
    if not shutil.which("docker"):
        missing("The docker program is not installed; run .ci/install-engine.")
    return request.param


def test_threads_and_runners_share_one_build_and_a_cached_one_only_looks(tiny, tmp_path, monkeypatch):
    wanted = source(tmp_path, f"FROM {TINY}\nRUN echo FRESH\nCOPY file /\n", {"file": "one"})
    with switchboard() as board:
        monkeypatch.setenv("DOCKER_HOST", board.address)
        with opened() as one, opened() as other, ThreadPoolExecutor() as pool:
            (built,) = set(pool.map(lambda backend: backend.build(wanted, print).id, [one, other] * 2))
            assert sum("/build?" in request for request in board.requests) == 1
            board.requests.clear()
            assert one.build(wanted, print).id == built
            assert [request.split()[0] for request in board.requests] == ["GET", "GET"]
            (tmp_path / "file").write_text("two")
            assert output(one, one.build(wanted, print), "cat /file") == "two"


def test_the_hosts_settings_reach_each_run_and_stay_in_no_image(docker, builder, tmp_path, monkeypatch):
    index = f"https://me:{PASSWORD}@index.invalid/simple"
    (tmp_path / "ca.pem").write_text("-----BEGIN CERTIFICATE-----\nT1VSLUNB\n-----END CERTIFICATE-----\n")
    settings = {"PIP_INDEX_URL": index, "ftp_proxy": "ftp://proxy.invalid", "UV_INDEX_URL": "hosts"}
    for name, value in {**settings, "PIP_CERT": str(tmp_path / "ca.pem")}.items():
        monkeypatch.setenv(name, value)
    dockerfile = f"""\
        FROM {TINY}
        ENV UV_INDEX_URL=own
        USER 1000
        RUN echo FRESH; echo ${{PIP_INDEX_URL#*@}} $ftp_proxy $UV_INDEX_URL >/tmp/seen
        RUN ["sh", "-c", "grep -c '^T1VS.UNB' $PIP_CERT >>/tmp/seen"]
        """
    image = build(docker, tmp_path / "task", dockerfile)
    assert output(docker, image, "cat /tmp/seen") == "index.invalid/simple ftp://proxy.invalid own\n1\n"
    saved = subprocess.check_output(["docker", "save", image.id])
    assert [word for word in (PASSWORD, "T1VSLUNB", "runner-host-ca") if word.encode() in saved] == []

    with pytest.raises(BuildError, match=r"me:\[masked\]@index") as failure:
        build(docker, tmp_path / "bad", f"FROM {TINY}\nRUN echo $PIP_INDEX_URL; exit 1\n")
    assert PASSWORD not in str(failure.value)


def test_files_of_one_name_size_and_time_are_not_mixed_up(docker, builder, tmp_path):
    for text in ("one", "two"):
        wanted = source(tmp_path / text, f"FROM {TINY}\nRUN echo FRESH\nCOPY file /\n", {"file": text})
        os.utime(tmp_path / text / "file", (1e9, 1e9))
        assert output(docker, docker.build(wanted, print), "cat /file") == text


def test_a_base_named_by_its_id_is_not_pulled(docker, tiny, builder, tmp_path):
    image = build(docker, tmp_path, f"FROM {tiny.id}\nRUN echo FRESH >/dev/null; echo made >/made\n")
    assert output(docker, image, "cat /made") == "made\n"


def test_a_platform_is_built_on_a_base_of_that_platform_or_refused(docker, builder, tmp_path):
    def built(platform, base):
        dockerfile = f"FROM --platform={platform} {base}\nCOPY --chmod=700 file /\n"
        image = build(docker, tmp_path / "task", dockerfile, {"file": fresh_name()})
        return docker.engine.call("GET", f"/images/{image.id}/json", "describe")["Architecture"]

    assert built("$BUILDPLATFORM", TINY) == docker.engine.version["Arch"]
    with pytest.raises(BuildError, match=r"Dockerfile:1: --platform asks for linux/s390x.*docker pull"):
        built("linux/s390x", TINY)
    foreign = tiny_image(architecture="s390x").saved("runner-test-foreign:1")
    (tmp_path / "foreign.tar").write_bytes(foreign)
    assert built("linux/s390x", *store.load(tmp_path / "foreign.tar")) == "s390x"


def test_a_later_argument_beats_a_variable(docker, builder, tmp_path):
    dockerfile = f"FROM {TINY}\nENV A=env\nARG A=arg\nARG B=$A\nENV C=$A\nRUN echo $A $B $C > /seen # FRESH"
    assert output(docker, build(docker, tmp_path, dockerfile), "cat /seen; echo $A") == "arg arg arg\nenv\n"


def test_stages_modes_and_hidden_files(docker, builder, tmp_path):
    dockerfile = f"""\
        FROM no-such-image AS unused
        FROM {TINY} AS first
        RUN --mount=type=cache,target=/cache echo FRESH >/made
        FROM {TINY}
        COPY . /out/
        COPY --from=1 --chmod=700 /made /out/
        """
    if builder == "buildkit":
        dockerfile = dockerfile.replace("--mount=type=cache,target=/cache ", "")
    files = {"kept": "", "ignored": "", "tests/secret": "", ".dockerignore": "ignored"}
    image = build(docker, tmp_path, dockerfile, files, hidden=("tests",))
    listing = output(docker, image, "ls -A /out; stat -c %a /out/made").split()
    assert listing == [".dockerignore", "Dockerfile", "kept", "made", "700"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "RUN true\n\nRUN seq 100; exit 3",
            r"(?s)Dockerfile:4: RUN seq 100; exit 3\n.*exit code 3.*  99\n  100$",
        ),
        ("RUN <<END\ntrue\nEND\nCOPY nothing /", r"(?s)Dockerfile:5: COPY nothing /\n.*stat nothing"),
        ("RUN --mount=type=secret,id=a true", r"Dockerfile:2: --mount=type=secret,id=a needs BuildKit"),
        ("HEALTHCHECK sometimes", r"(?s)Dockerfile:2: .*HEALTHCHECK"),
    ],
)
def test_a_failed_build_shows_its_line_and_last_output(docker, tiny, tmp_path, monkeypatch, lines, message):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    with pytest.raises(BuildError, match=message):
        build(docker, tmp_path, f"FROM {TINY}\n{lines}\n")


def test_a_build_is_stopped_at_its_deadline_and_by_close(docker, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    wanted = source(tmp_path / "a", f"FROM {TINY}\nRUN sleep 1000 # FRESH\n")
    word = wanted.dockerfile.read_text().split()[-1]

    def building():
        return word in json.dumps(docker.engine.call("GET", "/containers/json", "list", params={"all": 1}))

    with raises_advised(BuildError, match=r"timed out after 2 s.*build_timeout_sec"):
        docker.build(replace(wanted, timeout=2), print)
    eventually(lambda: not building())
    with ThreadPoolExecutor() as pool, opened() as backend:
        future = pool.submit(backend.build, wanted, print)
        eventually(building)
    with pytest.raises(SandboxError):
        future.result()
    eventually(lambda: not building())
