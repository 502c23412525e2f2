"""Pulls from a real registry, and from a small server that misbehaves in ways that it will not."""

import asyncio
import base64
import gzip
import json
import re
import shutil
import socket
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import zstandard

import runner
from runner.sandbox.image import downloads
from runner.sandbox.image.references import architecture
from runner.sandbox.protocol import BuildError, HealthProbe, ImageSource, RegistryBusy
from tests.support.advice import raises_advised
from tests.support.bundles import write_files, write_task
from tests.support.images import Handmade, build, descriptor, digest, fresh_layer, fresh_name, tree
from tests.support.needs import missing
from tests.support.web import Handler, serving

LOGIN = ("tester", "open-sesame")
BASIC = base64.b64encode(":".join(LOGIN).encode()).decode()
HTPASSWD = "tester:$2b$04$PEkROzsN6WoioxLmFmKUiOl9VaqfZTCgUmGAP35KjmobbQ6aWhT1a\n"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The host and port of Debian's docker-registry, which asks for LOGIN."""
    if not shutil.which("docker-registry"):
        missing("docker-registry is not installed. Install Debian's package of that name.")
    folder = tmp_path_factory.mktemp("registry")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": "127.0.0.1:0"},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    write_files(folder, {"config.yml": json.dumps(settings), "htpasswd": HTPASSWD})
    log = folder / "log"
    with log.open("w") as file:
        process = subprocess.Popen(
            ["docker-registry", "serve", folder / "config.yml"], stdout=file, stderr=file
        )
    try:
        while not (listening := re.search(r"listening on ([\d.:]+)", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield listening[1]
    finally:
        process.kill()
        process.wait()


@pytest.fixture(autouse=True)
def log_in(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNNER_PULL", "missing")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(downloads, "PAUSES", (0, 0, 0))
    return lambda host, auth=BASIC: write_files(
        tmp_path, {"config.json": json.dumps({"auths": {f"https://{host}": {"auth": auth}}})}
    )


def push(host, *images):
    """Push one image, or a list of several, and return its name."""
    name = fresh_name()
    with httpx.Client(base_url=f"http://{host}/v2/{name}", auth=LOGIN) as client:

        def put_manifest(tag, kind, data):
            headers = {"Content-Type": f"application/vnd.oci.image.{kind}.v1+json"}
            client.put(f"/manifests/{tag}", content=data, headers=headers).raise_for_status()

        for image in images:
            for blob in [image.config, *image.blobs]:
                upload = client.post("/blobs/uploads/").headers["Location"]
                client.put(f"{upload}&digest={digest(blob)}", content=blob).raise_for_status()
            put_manifest("latest", "manifest", image.manifest)
        if len(images) > 1:
            listed = [
                descriptor(
                    "manifest.v1+json",
                    each.manifest,
                    platform={"os": "linux", "architecture": each.architecture},
                )
                for each in images
            ]
            put_manifest("latest", "index", json.dumps({"schemaVersion": 2, "manifests": listed}).encode())
    return f"{host}/{name}"


def pull(native, name, progress=lambda _: None):
    return native.build(ImageSource(reference=name), progress)


def small(content=b"a", **options):
    return Handmade([fresh_layer({"out/a": content})], **options)


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, bytes])
def test_layers_whiteouts_and_settings(native, registry, log_in, tmp_path, monkeypatch, pack):
    log_in(registry)
    layers = [
        fresh_layer({"out/gone": b"", "out/kept": b"1", "out/emptied/old": b"", "out/changed": b"1"}),
        fresh_layer(
            {
                "out/.wh.gone": b"",
                "out/emptied/.wh..wh..opq": b"",
                "out/emptied/new": b"",
                "out/changed": b"2",
            }
        ),
    ]
    settings = {
        "Env": ["A=b=c"],
        "WorkingDir": "/out",
        "Entrypoint": ["go"],
        "Volumes": {"/v": {}},
        "Cmd": None,
        "Healthcheck": {"Test": ["CMD-SHELL", "up"], "Interval": 2_000_000_000, "StartInterval": 1},
    }
    name, said = push(registry, Handmade(layers, settings, pack)), []
    image = pull(native, name, said.append)
    assert (image.env["A"], image.workdir, image.entrypoint, image.volumes) == (
        "b=c",
        "/out",
        ("go",),
        ("/v",),
    )
    assert image.health == HealthProbe(("/bin/sh", "-c", "up"), interval=2)
    assert {name: found[8:] for name, found in tree(native, image).items()} == {
        "kept": "1",
        "changed": "2",
        "emptied/": "",
        "emptied/new": "",
    }
    assert len([line for line in said if line.startswith("Layer")]) == 2
    monkeypatch.setenv("RUNNER_PULL", "never")
    assert "copy" in tree(native, build(native, tmp_path, f"FROM {name}:latest\nCOPY Dockerfile copy"))


def test_a_list_gives_this_machines_image(native, registry, log_in):
    log_in(registry)
    ours, other = small(b"ours"), small(architecture="s390x")
    name = push(registry, other, ours)
    assert tree(native, pull(native, name)) == {"a": "644 0:0 ours"}
    assert pull(native, f"{name}@{digest(ours.manifest)}") == pull(native, name)
    with pytest.raises(BuildError, match=f"is for linux/s390x, and this machine is linux/{architecture()}"):
        pull(native, f"{name}@{digest(other.manifest)}")
    with pytest.raises(BuildError, match="only for linux/mips, linux/s390x"):
        pull(native, push(registry, other, small(architecture="mips")))


def test_logins_and_missing_images(native, registry, log_in):
    name = push(registry, small())
    with pytest.raises(BuildError, match=f"401.*docker login {registry}"):
        pull(native, name)
    log_in(registry, base64.b64encode(b"tester:wrong").decode())
    with pytest.raises(BuildError, match="401"):
        pull(native, name)
    log_in(registry)
    with raises_advised(BuildError, match=r"(?s)404.*Check its name and its tag.*--replace-image"):
        pull(native, f"{name}:other")


def test_a_credential_helper(native, registry, tmp_path, monkeypatch):
    answer = json.dumps({"Username": LOGIN[0], "Secret": LOGIN[1]})
    helper = f"#!/bin/sh\nread server\n[ $server = {registry} ] && echo '{answer}'\n"
    write_files(tmp_path, {"config.json": '{"credsStore": "test"}', "docker-credential-test": helper})
    (tmp_path / "docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert tree(native, pull(native, push(registry, small()))) == {"a": "644 0:0 a"}


@pytest.mark.slow
def test_no_layer_writes_outside_its_folder(native, registry, log_in, tmp_path):
    log_in(registry)
    outside = write_files(tmp_path / "outside", {"kept": "the host's"})
    outside.chmod(0o777)
    up = "../" * 20 + str(outside)
    for files in [
        {f"{up}/new": b"x"},
        {f"{outside}/new": b"x"},
        {"link": str(outside), "link/new": b"x", "link/.wh.kept": b""},
        {"link": up, "link/kept": b"x"},
        {"out": None, "out/hard": {"type": tarfile.LNKTYPE, "linkname": f"{up}/kept"}},
    ]:
        with suppress(BuildError):
            pull(native, push(registry, Handmade([fresh_layer(files)])))
        assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "the host's"}
        assert (outside / "kept").stat().st_nlink == 1


class Hub(Handler):
    """Like the big registries: tokens that run out, and blobs behind a redirect to another host."""

    def do_GET(self):
        hub, given = self.server.hub, self.headers.get("Authorization")
        hub.seen.append((self.path, given))
        blobs = {digest(blob): blob for blob in [hub.image.config, *hub.image.blobs]}
        if self.server is not hub:
            self.blob(hub, blobs[self.path[1:]])
        elif self.path.startswith("/token") and hub.token_faults:
            self.answer(b"", *hub.token_faults.pop(0))
        elif self.path.startswith("/token"):
            hub.tokens.append(fresh_name())
            self.answer(json.dumps({"token": hub.tokens[-1]}).encode())
        elif not hub.tokens or given != f"Bearer {hub.tokens[-1]}":
            self.answer(b"", 401, {"WWW-Authenticate": f'Bearer realm="{hub.url}/token",service="hub"'})
        elif "/manifests/" in self.path:
            hub.tokens.append("the first token has run out")
            self.answer(hub.image.manifest)
        else:
            self.answer(b"", 307, {"Location": f"{hub.storage.url}/{self.path.rpartition('/')[2]}"})

    def blob(self, hub, blob):
        fault = hub.faults.pop(0) if hub.faults and blob != hub.image.config else None
        if fault == "cut":
            self.answer(blob[:20], headers={"Content-Length": len(blob)})
            self.close_connection = True
        elif isinstance(fault, int):
            self.answer(b"", fault, {"WWW-Authenticate": f'Bearer realm="{hub.url}/token-for-storage"'})
        else:
            self.answer({"changed": blob[::-1], "long": blob * 2, None: blob}[fault])


@pytest.fixture
def hub():
    with serving(Hub) as server, serving(Hub) as storage:
        server.hub = storage.hub = server
        server.storage, server.image, server.tokens, server.faults = storage, small(), [], []
        server.token_faults = []
        server.host = f"127.0.0.1:{server.port}"
        server.name = f"{server.host}/team/{fresh_name()}"
        yield server


@pytest.mark.parametrize("logged_in", [False, True])
def test_tokens_redirects_and_retries(native, hub, log_in, logged_in):
    if logged_in:
        log_in(hub.host)
    hub.faults = [503, "cut", 429]
    assert tree(native, pull(native, hub.name)) == {"a": "644 0:0 a"}
    asked = [(path, given) for path, given in hub.seen if path.startswith("/token")]
    assert [given for _, given in asked] == [f"Basic {BASIC}" if logged_in else None] * 2
    assert httpx.URL(asked[0][0]).params["scope"] == f"repository:{hub.name.partition('/')[2]}:pull"
    assert {given for path, given in hub.seen if path.startswith("/sha256")} == {None}


@pytest.mark.parametrize("fault", [429, 503, 522, "cut"])
def test_a_busy_registry_is_no_fault_of_the_build(native, hub, tmp_path, fault):
    hub.faults, dockerfile = [fault] * 4, f"FROM {hub.name}"
    with pytest.raises(RegistryBusy, match=f"{hub.name} is busy or failing.*{str(fault).strip('cut')}"):
        build(native, tmp_path, dockerfile)
    assert tree(native, build(native, tmp_path, dockerfile)) == {"a": "644 0:0 a"}


def test_a_session_asks_a_busy_registry_again(hub, tmp_path):
    hub.faults = [429] * 4
    task = write_task(tmp_path / "task", {"environment/Dockerfile": f"FROM {hub.name}\n"})

    async def two_trials():
        async with runner.Session(backend="native") as session:
            return [(await session.trial(task)).result.error for _ in range(2)]

    busy, later = asyncio.run(two_trials())
    assert (busy.phase, busy.retryable) == ("build", True)
    # The image has no shell, so the second trial cannot go far, but it gets past the build.
    assert later.phase != "build"


def test_a_busy_token_server_is_asked_again_unless_it_wants_a_long_wait(native, hub):
    hub.token_faults = [(429, {"Retry-After": "21600"}), (502, {}), (429, {"Retry-After": "0"})]
    with pytest.raises(RegistryBusy, match="429"):
        pull(native, hub.name)
    assert len(hub.token_faults) == 2
    assert tree(native, pull(native, hub.name)) == {"a": "644 0:0 a"}


def test_threads_share_one_pull(native, hub):
    with ThreadPoolExecutor(4) as pool:
        assert len({image.id for image in pool.map(pull, [native] * 4, [hub.name] * 4)}) == 1
    assert len([path for path, _ in hub.seen if path.startswith("/sha256")]) == 2


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["changed"], "does not match its digest"),
        (["long"], "is over its"),
        ([401], "401"),
    ],
)
def test_a_bad_download_names_its_cause_and_keeps_nothing(native, hub, faults, message):
    hub.faults = list(faults)
    with pytest.raises(BuildError, match=message):
        pull(native, hub.name)
    assert not [path for path, _ in hub.seen if "for-storage" in path]
    assert tree(native, pull(native, hub.name)) == {"a": "644 0:0 a"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda blob: blob[:-30],
        lambda _: gzip.compress(fresh_layer({"out/a": b"other"})),
        lambda _: b"?" * 999,
    ],
)
def test_a_layer_that_is_not_what_its_image_says_is_not_kept(native, hub, damage):
    good = hub.image.blobs
    hub.image.blobs = [damage(good[0])]
    with pytest.raises(BuildError, match=r"Layer 1 of 1 of .* (is damaged|cannot be unpacked)"):
        pull(native, hub.name)
    hub.image.blobs = good
    assert tree(native, pull(native, hub.name)) == {"a": "644 0:0 a"}


def test_a_registry_that_does_not_answer(native):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with raises_advised(BuildError, match=r"(?s)refused.*runner image load"):
            pull(native, f"127.0.0.1:{closed.getsockname()[1]}/a")


def test_a_manifest_must_match_a_pinned_digest(native, hub):
    with pytest.raises(BuildError, match="does not match its digest"):
        pull(native, f"{hub.name}@{digest(b'another')}")
