import gzip
import json
import os
from contextlib import closing

import pytest
from docker import APIClient

from runner.common.claims import Claim
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import ImageSource
from tests.support.bundles import BASE, write_task
from tests.support.cli import runner
from tests.support.images import Handmade, build, fresh_layer, fresh_name, tar, tree


@pytest.fixture
def own_home(native, tmp_path, monkeypatch):
    """An empty cache, for what must not touch the shared one."""
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    runner("image", "prune", "--all")


def saved(folder, *names, **options):
    path = folder / "saved.tar"
    path.write_bytes(Handmade([fresh_layer({"out/a": b"a"})], **options).saved(*names))
    return path


def by_name(backend, name):
    return tree(backend, backend.build(ImageSource(reference=name), lambda _: None))


@pytest.mark.slow
def test_prepare_builds_ahead_and_goes_on_after_a_failure(backend, tmp_path):
    write_task(tmp_path / "a-bad", {"environment/Dockerfile": f"FROM {BASE}\nRUN echo $((40 + 2)); false"})
    write_task(tmp_path / "good", {"environment/Dockerfile": f"FROM other:1\nRUN : {fresh_name()}"})
    options = ["-e", backend.name, "--replace-image", "other:1=stand-in"]
    first = runner("image", "prepare", tmp_path, *options, expect=1)
    for words in ["in place of other:1", "RUN : test-", "Dockerfile:2", "42", "1 of 2 tasks"]:
        assert words in first.stderr
    again = runner("image", "prepare", tmp_path / "good", *options, expect=0)
    assert again.stdout == first.stdout
    assert "RUN" not in again.stderr
    assert again.stdout.split()[-1] in runner("image", "list", "-e", backend.name, expect=0).stdout


def test_prepare_refuses_a_broken_bundle(tmp_path):
    write_task(tmp_path, {"task.toml": "[environment"})
    assert "task.toml" in runner("image", "prepare", tmp_path, expect=2).stderr


@pytest.mark.slow
def test_load_and_list(backend, tmp_path):
    name = f"{fresh_name()}:1"
    path = saved(tmp_path, name, pack=bytes)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert name in runner("image", "load", path, "-e", backend.name, expect=0).stdout
    assert name in runner("image", "list", "-e", backend.name, expect=0).stdout
    image = build(backend, tmp_path, f"FROM BASE\nCOPY --from={name} /out /out")
    assert tree(backend, image) == {"a": "644 0:0 a"}


@pytest.mark.slow
def test_native_loads_what_a_real_engine_saves(native, docker, tmp_path):
    base, name = fresh_name(), fresh_name()
    runner("image", "load", saved(tmp_path, f"{base}:latest", pack=bytes), "-e", "docker", expect=0)
    image = build(docker, tmp_path, f"FROM {base}\nENV A=1\nCOPY --chown=0:0 b /out/", {"b": "b"})
    with closing(APIClient(os.environ["DOCKER_HOST"])) as client:
        client.tag(image.id, name)
        (tmp_path / "real.tar").write_bytes(b"".join(client.get_image(name)))
        client.remove_image(name)
    runner("image", "load", tmp_path / "real.tar", expect=0)
    assert set(by_name(native, name)) == {"a", "b"}
    assert native.build(ImageSource(reference=name), lambda _: None).env["A"] == "1"


def damaged():
    image = Handmade([fresh_layer({})])
    image.blobs = [fresh_layer({})]
    return image.saved("a:1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        (b"", "not a whole tar file"),
        (Handmade([tar({"a": bytes(99999)})], pack=bytes).saved("a:1")[:5000], "not a whole tar file"),
        (tar({"etc": None}), "it has no manifest.json"),
        (tar({"manifest.json": b"{}"}), "manifest.json is damaged"),
        (tar({"manifest.json": json.dumps([{"Config": "/etc/passwd"}]).encode()}), "has no /etc/passwd"),
        (Handmade([], architecture="s390x").saved("a:1"), "is for linux/s390x"),
        (damaged(), "does not match its digest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_names_what_is_wrong(native, tmp_path, content, message):
    if content is not None:
        (tmp_path / "x.tar").write_bytes(content)
    said = runner("image", "load", tmp_path / "x.tar", expect=2).stderr
    assert "x.tar" in said
    assert message in said


@pytest.mark.slow
def test_prune_spares_bases_and_live_runners(own_home, tmp_path):
    runner("image", "load", saved(tmp_path, "base:1"), expect=0)
    with closing(open_backend("native")) as backend:
        build(backend, tmp_path / "context", "FROM base:1\nCOPY big /", {"big": os.urandom(2_000_000)})
        assert "Another runner is using" in runner("image", "prune", expect=3).stderr
    assert runner("image", "prune", expect=0).stdout.startswith("Freed 2.")
    assert "Dockerfile" not in runner("image", "list").stdout
    with closing(open_backend("native")) as backend:
        assert by_name(backend, "base:1") == {"a": "644 0:0 a"}
    (own_home / "agents").mkdir()
    runner("image", "prune", "--all", expect=0)
    assert not (own_home / "agents").exists()
    assert "no images" in runner("image", "list", expect=0).stderr


@pytest.mark.slow
def test_prune_removes_what_ray_jobs_sent_unless_a_worker_is_alive(own_home):
    write_task(own_home / "cluster" / ("a" * 64))
    worker = Claim(own_home / "cluster")
    assert "a Ray job is running" in runner("image", "prune", expect=0).stderr
    assert len(os.listdir(own_home / "cluster")) == 2
    worker.release()
    runner("image", "prune", expect=0)
    assert os.listdir(own_home / "cluster") == []


@pytest.mark.slow
def test_a_newer_record_is_refused_and_a_damaged_one_is_passed_over(own_home):
    (own_home / "images").mkdir(parents=True)
    (own_home / "images/a.json").write_text('{"format": 2}')
    assert "format 2, from a newer runner" in runner("image", "list", expect=3).stderr
    (own_home / "images/a.json").write_text('{"form')
    runner("image", "list", expect=0)
