import os
import shutil
import sys
import tarfile

import pytest

from runner.common.errors import InputError
from runner.sandbox.image import stand_in
from runner.sandbox.image.bases import CorruptImage, choose_base
from runner.sandbox.image.references import parse_reference
from runner.sandbox.protocol import BuildError
from tests.support.advice import raises_advised
from tests.support.bundles import BASE, write_task
from tests.support.images import build, output
from tests.support.ordinary_user import OrdinaryUser

DIGEST = "sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("text", "registry", "repository", "short"),
    [
        ("python", "docker.io", "library/python", "python:latest"),
        ("index.docker.io/library/python:3", "docker.io", "library/python", "python:3"),
        ("team/app:1", "docker.io", "team/app", "team/app:1"),
        ("localhost/app", "localhost", "app", "localhost/app:latest"),
        ("host:5000/a/b:V1", "host:5000", "a/b", "host:5000/a/b:V1"),
        (f"r.test/a@{DIGEST}", "r.test", "a", f"r.test/a@{DIGEST}"),
    ],
)
def test_references(text, registry, repository, short):
    parsed = parse_reference(text)
    assert (parsed.registry, parsed.repository, str(parsed)) == (registry, repository, short)


@pytest.mark.parametrize("text", ["", "Python", "a/../b", "a:", "a b", "https://r.test/a", "a@sha256:1"])
def test_what_is_not_a_reference(text):
    with pytest.raises(BuildError, match="not an image's name"):
        parse_reference(text)


def test_what_the_stand_in_covers():
    assert all(map(stand_in.covers, [BASE, f"docker.io/library/{BASE}", "debian:bookworm-slim"]))
    others = ["python:3.11-slim", "python:3.12-slim-bookworm", f"r.test/{BASE}", f"{BASE}@{DIGEST}", "debian"]
    assert not any(map(stand_in.covers, others))


class TestChoice:
    @pytest.fixture(autouse=True)
    def pulls_allowed(self, monkeypatch, tmp_path):
        monkeypatch.setenv("RUNNER_HOME", str(tmp_path))
        monkeypatch.delenv("RUNNER_PULL")
        self.said, self.pulls = [], []

    def choose(self, reference, local=(), registry=(), replace=None, failure=BuildError):
        def pull(name):
            self.pulls.append(name)
            if name not in registry:
                raise failure("no route.")
            return f"pulled {name}"

        return choose_base(
            reference,
            replace or {},
            self.said.append,
            local=lambda name: f"local {name}" if name in local else None,
            pull=pull,
            stand_in=lambda: "the stand-in",
        )

    def test_local_then_registry(self):
        assert self.choose(BASE, local=[BASE], registry=[BASE]) == (f"local {BASE}", {})
        assert self.choose(BASE, registry=[BASE]) == (f"pulled {BASE}", {})
        assert self.said == []

    def test_the_stand_in_is_announced_each_time_and_the_registry_is_left_alone_for_a_while(self):
        assert self.choose(BASE) == self.choose(BASE) == ("the stand-in", {BASE: "stand-in"})
        assert (len(self.said), self.pulls) == (2, [BASE])
        assert "no route" in self.said[0]
        os.utime(next(stand_in.folder().iterdir()), (1, 1))
        assert self.choose(BASE, registry=[BASE]) == (f"pulled {BASE}", {})

    def test_never(self, monkeypatch):
        monkeypatch.setenv("RUNNER_PULL", "Never")
        assert self.choose(BASE, registry=[BASE])[0] == "the stand-in"
        monkeypatch.setenv("RUNNER_PULL", "no")
        with pytest.raises(InputError, match="missing or never"):
            self.choose(BASE)

    def test_another_base_is_an_error_with_the_fix(self):
        with raises_advised(BuildError, match=r"(?s)no route.*--replace-image ubuntu:24.04=TO"):
            self.choose("ubuntu:24.04")

    def test_a_damaged_image_is_not_covered_up(self):
        with pytest.raises(CorruptImage):
            self.choose(BASE, failure=CorruptImage)

    def test_a_bad_replacement_is_bad_usage(self):
        with raises_advised(InputError, match="a=: '' is not an image's name.*--replace-image"):
            self.choose(BASE, replace={"a": ""})

    def test_replacing_under_any_spelling(self):
        replace = {"docker.io/library/ubuntu:latest": "stand-in", "a": "b"}
        assert self.choose("ubuntu", local=["ubuntu"], replace=replace) == (
            "the stand-in",
            {"ubuntu": "stand-in"},
        )
        assert self.choose("a", local=["a", "b"], replace=replace) == ("local b", {"a": "b"})
        assert len(self.said) == 2


def test_it_works_like_the_python_image(backend, tmp_path):
    image = build(backend, tmp_path, "FROM BASE")
    script = """set -e
        for p in python python3 /usr/local/bin/python; do $p -c 'import sys; print(sys.version[:4])'; done
        python -c 'import ssl, sqlite3, venv, zoneinfo; zoneinfo.ZoneInfo("Europe/Paris")'
        pip install --no-index pip >/dev/null 2>&1
        dpkg --audit"""
    assert output(backend, image, script).split() == ["3.11"] * 3
    assert (image.env["LANG"], image.replaced) == ("C.UTF-8", {BASE: "stand-in"})


@pytest.mark.slow
def test_a_user_with_a_single_id_makes_the_same_one_and_installs_packages_on_it(native, tmp_path):
    def headers(home):
        with tarfile.open(home / "stand-in" / f"{stand_in.recipe().key}.tar") as archive:
            # Docker adds this link, if the shared one was made there.
            return {i.name: (i.mode, i.uid, i.gid) for i in archive if i.name != "etc/mtab"}

    user = OrdinaryUser("single")
    build(native, tmp_path, "FROM BASE")
    folder = user.new_folder()
    install = (
        "apt-get update && apt-get install -y jq && pip install six && jq -n 1 && python -c 'import six'"
    )
    write_task(folder / "task", {"environment/Dockerfile": f"FROM {BASE}\nRUN {install}\n"})
    command, env = [sys.executable, "-m", "runner", "image"], {"RUNNER_HOME": str(folder / "home")}
    try:
        done = user.run([*command, "prepare", folder / "task"], env=env)
        assert done.returncode == 0, done.stderr
        assert "Installing the stand-in's packages: 50%" in done.stderr
        assert headers(folder / "home") == headers(stand_in.folder().parent)
    finally:
        user.run([*command, "prune", "--all"], env=env)
        shutil.rmtree(folder)
