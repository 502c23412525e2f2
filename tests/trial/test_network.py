"""Network modes from end to end. Every server is ours, on the host's loopback.

They listen on 127.0.0.2, since a sandbox keeps 127.0.0.1 for itself unless the task lists it.
"""

import io
import json
import shutil
import ssl
import subprocess
import threading
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

from runner.sandbox.protocol import ImageSource
from tests.support.bundles import DOCKERFILE, write_task
from tests.support.cli import runner_json
from tests.support.needs import missing
from tests.support.web import Site, serving

HOST = "127.0.0.2"
ALLOWLIST = f'network_mode = "allowlist"\nallowed_hosts = ["{HOST}"]\n'
WITH_CURL = f"{DOCKERFILE}RUN apt-get update && apt-get install -y --no-install-recommends curl\n"
# `get NAME URL` prints NAME and the body or the failure. `direct NAME URL` ignores the proxy settings.
PRELUDE = """#!/bin/bash
get() { python3 -c '
import sys, urllib.request as u
try: print(sys.argv[1], u.urlopen(sys.argv[2], timeout=100).read().decode())
except OSError as error: print(sys.argv[1], error)' "$@"; }
direct() { no_proxy='*' get "$@"; }
"""
PASS = "\necho 1 > /logs/verifier/reward.txt\n"


@pytest.fixture
def site():
    with serving(Site, HOST) as server:
        yield server


@pytest.fixture
def run(backend, tmp_path):
    """Run a task whose solution is `solve`. Returns each trial's logs as one text."""

    def run(toml, solve, *options, test="", files=None, env=None):
        scripts = {"solution/solve.sh": PRELUDE + solve, "tests/test.sh": PRELUDE + test + PASS}
        task = write_task(tmp_path / "task", {"task.toml": toml, **scripts, **(files or {})})
        # Built first, so that the build never sees the proxy settings in `env`.
        environment = task / "environment"
        backend.build(ImageSource(dockerfile=environment / "Dockerfile", context=environment), print)
        job = runner_json(
            "run", task, "-e", backend.name, "-o", tmp_path / "jobs", *options, env=env, expect=0
        )
        names = ("agent/oracle.txt", "verifier/test-stdout.txt", "trial.log")
        found = [[Path(trial["dir"], name) for name in names] for trial in job["trials"]]
        return ["".join(path.read_text() for path in paths if path.exists()) for paths in found]

    return run


def test_an_allowlist_admits_its_hosts_and_refuses_others_by_name(run, site):
    solve = f"get listed {site.url}; get other http://unlisted.test/; direct around {site.url}"
    (logs,) = run(f"[environment]\n{ALLOWLIST}", solve)
    refusal = "refused unlisted.test:80: it is not in the task's allowed_hosts"
    assert "listed hello" in logs
    assert f"other HTTP Error 403: runner's relay {refusal}" in logs
    assert "around <urlopen error [Errno 111] Connection refused>" in logs
    assert f"network: allowed {HOST}:{site.port}" in logs
    assert f"network: {refusal}" in logs
    assert len(site.seen) == 1


def test_public_reaches_any_host_but_not_the_hosts_own_loopback(run, site):
    """The server stands in for the host's proxy, and answers for far.test. The override needs the relay."""
    solve = f"get far http://far.test/; get own {site.url}"
    toml = '[verifier]\nnetwork_mode = "no-network"\n'
    (logs,) = run(
        toml, solve, test="get verifier http://far.test/", env={"http_proxy": site.url, "no_proxy": ""}
    )
    assert "far hello" in logs
    assert f"own HTTP Error 403: runner's relay refused {HOST}:{site.port}: {HOST} is local to" in logs
    assert "verifier HTTP Error 403: runner's relay refused far.test:80: the task has no network" in logs
    assert [path for _, path, _ in site.seen] == ["http://far.test/"]


def test_a_task_that_is_public_throughout_needs_the_relay_only_without_an_open_network(run, backend):
    (logs,) = run("", 'echo "proxy=${http_proxy:-none}"')
    assert ("proxy=none" in logs) is backend.abilities.open_network
    assert ("proxy=http://127.0.0.1:" in logs) is not backend.abilities.open_network


@pytest.mark.parametrize(("phase", "mode"), [("agent", "shared"), ("verifier", "snapshot")])
def test_an_override_holds_for_its_phase_alone(run, site, phase, mode):
    toml = f'[environment]\nnetwork_mode = "no-network"\n[{phase}]\n{ALLOWLIST}'
    run(
        toml, f"get agent {site.url}/agent", "--verifier-mode", mode, test=f"get verifier {site.url}/verifier"
    )
    assert [path for _, path, _ in site.seen] == [f"/{phase}"]


@pytest.mark.parametrize(("phase", "host"), [("verifier", "127.0.0.1"), ("agent", "localhost")])
def test_a_listed_loopback_address_is_the_hosts_in_that_phase_alone(run, phase, host):
    toml = f'[environment]\nnetwork_mode = "no-network"\n[{phase}]\n{ALLOWLIST.replace(HOST, host)}'
    with serving(Site) as site:
        url = f"http://{host}:{site.port}"
        (logs,) = run(toml, f"get agent {url}/agent", test=f"get verifier {url}/verifier")
    assert [path for _, path, _ in site.seen] == [f"/{phase}"]
    assert "Connection refused" in logs


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["public", "allowlist"])
def test_compose_services_are_reached_directly_and_get_out_only_in_a_public_task(run, backend, site, mode):
    """The server stands in for the host's proxy, and answers for far.test."""
    if mode == "public" and backend.abilities.open_network:
        pytest.skip("services get out over the engine's own network, as its tests show")
    compose = """\
        services:
          web:
            image: ${MAIN_IMAGE_NAME}
            command: [bash, -c, "${PRELUDE}get web http://far.test/ > page; exec python3 -m http.server 80"]
        """
    toml = f"""\
        [environment]
        network_mode = "{mode}"
        allowed_hosts = {["far.test"] if mode == "allowlist" else []}
        env.PRELUDE = {json.dumps(PRELUDE)}
        healthcheck.command = "python3 -c 'import urllib.request as u; u.urlopen(\\"http://web/page\\")'"
        healthcheck.interval_sec = 0.2
        healthcheck.retries = 100
        """
    (logs,) = run(
        toml,
        "get main http://far.test/main; get page http://web/page",
        files={"environment/docker-compose.yaml": compose},
        env={"http_proxy": site.url, "no_proxy": ""},
    )
    assert "main hello" in logs
    assert ("page web hello" if mode == "public" else "page web <urlopen error") in logs
    assert len(site.seen) == (2 if mode == "public" else 1)


def test_host_network_needs_no_proxy(run, backend, site):
    # An engine's host network may be a virtual machine's, where our server is not.
    solve = 'echo "proxy=${http_proxy:-none}"; ls /sys/class/net; '
    (logs,) = run(
        "", solve + (f"direct host {site.url}" if backend.name == "native" else ""), "--host-network"
    )
    assert "proxy=none" in logs
    assert ("host hello" if backend.name == "native" else "docker0") in logs


def test_host_network_does_not_open_a_restricted_task(run, site):
    (logs,) = run('[environment]\nnetwork_mode = "no-network"\n', f"direct host {site.url}", "--host-network")
    assert "Connection refused" in logs
    assert site.seen == []


def test_parallel_trials_each_have_the_relays_port_and_their_own(run):
    together = threading.Barrier(3, timeout=100)

    class Meeting(Site):
        def do_GET(self):
            together.wait()
            self.answer(b"met")

    with serving(Meeting, HOST) as site:
        solve = f"""python3 -c '
import socket, urllib.request
with socket.create_server(("127.0.0.1", 8000)):
    print("all", urllib.request.urlopen("{site.url}").read().decode())'"""
        logs = run(f"[environment]\n{ALLOWLIST}", solve, "-k", 3, "-n", 3)
    assert ["all met" in log for log in logs] == [True] * 3


def wheel():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("tiny.py", "print('pip works')")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return data.getvalue()


def repository(folder):
    control = "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: tiny\n"
    (folder / "DEBIAN").mkdir(parents=True, mode=0o755)
    (folder / "DEBIAN/control").write_text(control)
    (folder / "tiny.txt").write_text("apt works\n")
    subprocess.run(["dpkg-deb", "--build", folder, f"{folder}.deb"], check=True, capture_output=True)
    deb = Path(f"{folder}.deb").read_bytes()
    index = f"{control}Filename: tiny.deb\nSize: {len(deb)}\nSHA256: {sha256(deb).hexdigest()}\n"
    return {"/Packages": index.encode(), "/tiny.deb": deb}


@pytest.mark.slow
def test_pip_apt_and_curl_work_through_the_relay(run, site, tmp_path):
    if not (shutil.which("openssl") and shutil.which("dpkg-deb")):
        missing("openssl and dpkg-deb are needed to make a certificate and a package")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site.files = repository(tmp_path / "tiny")
    with serving(Site, HOST, tls) as secure:
        name = "tiny-1-py3-none-any.whl"
        secure.files = {
            "/tiny/": f'<a href="/{name}">x</a>'.encode(),
            f"/{name}": wheel(),
            "/c": b"curl works",
        }
        solve = f"""
            export {{PIP_CERT,REQUESTS_CA_BUNDLE,CURL_CA_BUNDLE}}=/solution/certificate.pem
            pip install --disable-pip-version-check --index-url {secure.url} tiny && python3 -m tiny
            rm -f /etc/apt/sources.list.d/*
            echo 'deb [trusted=yes] {site.url} ./' > /etc/apt/sources.list
            apt-get update && apt-get install -y tiny && cat /tiny.txt
            curl -sS {secure.url}/c
            curl -sSi https://unlisted.test/
            """
        files = {"environment/Dockerfile": WITH_CURL, "solution/certificate.pem": certificate.read_bytes()}
        (logs,) = run(f"[environment]\n{ALLOWLIST}", solve, files=files)
    for expected in ("pip works", "apt works", "curl works", "403 runner's relay refused unlisted.test:443"):
        assert expected in logs
