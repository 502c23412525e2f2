"""Pulling through the engine: a busy registry, and images that have several platforms."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from runner.sandbox.docker.images.bases import Bases, find_image
from runner.sandbox.image import downloads
from runner.sandbox.protocol import BuildError, ImageSource, RegistryBusy
from tests.support.sandboxes import eventually, run, sh

# Answers each manifest with the status that is the image's name.
REGISTRY = """
import http.server, re
class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status = re.match(r"/v2/(\\d+)/manifests", self.path)
        if status:
            open(f"/tmp/asked-{status[1]}", "a").write("x")
        self.send_response(int(status[1]) if status else 200)
        self.end_headers()
    do_HEAD = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry)
print(server.server_port, file=open("/tmp/port", "w"), flush=True)
server.serve_forever()
"""


@pytest.fixture(autouse=True)
def pulling(monkeypatch):
    monkeypatch.setenv("RUNNER_PULL", "missing")
    monkeypatch.setattr(downloads, "PAUSES", (0,))


def test_a_busy_registry_is_asked_again_and_is_no_fault_of_the_build(docker, start):
    # The engine's loopback may not be ours, so the registry runs in its network.
    server = start(network="host")
    sh(server, ["sh", "-c", 'python3 -c "$0" >/dev/null 2>&1 &', REGISTRY])
    port = eventually(lambda: run(server, "cat /tmp/port 2>/dev/null").text)
    for status, error in ((404, BuildError), (429, RegistryBusy), (503, RegistryBusy)):
        with pytest.raises(error):
            docker.build(ImageSource(f"127.0.0.1:{port}/{status}"), lambda _: None)
    once, twice = (len(sh(server, f"cat /tmp/asked-{status}")) for status in (404, 503))
    assert twice > once


class ContainerdStore:
    """An arm64 engine with containerd's image store, answering as Moby 28's `ImageInspect` does."""

    version, client, is_podman = {"ApiVersion": "1.49", "Arch": "arm64"}, None, False

    def __init__(self, *stored):
        self.stored, self.pulled = list(stored), []

    def find(self, path, doing):
        query = dict(parse_qsl(urlsplit(path).query))
        wanted = json.loads(query["platform"])["architecture"] if "platform" in query else "arm64"
        if not self.stored or ("platform" in query and wanted not in self.stored):
            return None
        found = {"Id": wanted if "platform" in query else "index", "Descriptor": {"size": 1}}
        if wanted in self.stored:
            found |= {"Architecture": wanted, "Config": {"WorkingDir": f"/{wanted}"}}
        if "manifests" in query:
            found["Manifests"] = [{"Kind": "attestation", "Available": True}] + [
                {
                    "Kind": "image",
                    "Available": name in self.stored,
                    "ImageData": {"Platform": {"architecture": name}},
                }
                for name in ("arm64", "amd64")
            ]
        return found

    def stream_json(self, path, doing, deadline, params, headers):
        self.pulled.append(params.get("platform"))
        self.stored.append(params.get("platform", "linux/arm64").split("/")[1])
        return []


@pytest.mark.parametrize("stored", [(), ("arm64",)])
def test_a_platform_is_pulled_and_described_beside_the_engines_own(stored, monkeypatch):
    monkeypatch.setattr("docker.auth.get_config_header", lambda *_: None)
    engine = ContainerdStore(*stored)
    bases = Bases(SimpleNamespace(engine=engine), {}, None)
    for _ in range(2):
        base = bases.choose("ubuntu:24.04", print, 60, "linux/amd64")
        assert (base.architecture, base.image.workdir, base.image.id) == ("amd64", "/amd64", "index")
    assert engine.pulled == ["linux/amd64"]
    # What is built on it has only that platform, and must not be described as blank.
    assert find_image(engine, "built").image.workdir == ("/arm64" if stored else "/amd64")
