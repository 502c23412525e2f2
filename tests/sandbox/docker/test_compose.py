"""Compose projects on a real engine."""

import json
import re
from ipaddress import ip_interface
from unittest.mock import Mock

import pytest

from runner.sandbox.protocol import BuildError, Compose, Resources, SandboxError, SandboxSpec
from tests.support.bundles import write_files
from tests.support.engines import TINY, opened, owner_of, things_of
from tests.support.sandboxes import eventually, fetch, python, run, sh

pytestmark = pytest.mark.usefixtures("with_compose")

SHOP = """\
    services:
      main:
        depends_on: {web: {condition: service_healthy}}
        environment: ["GREETING=$${literal} ${WHO}", "HOST=${HOST_ONLY:-unset}"]
        volumes:
          - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
          - ./drop:/drop
          - ./note.txt:/etc/note.txt:ro
        secrets: [token]
      web:
        build: {context: web, args: {WORD: "${WHO}"}}
        container_name: shop
        ports: ["8080:80"]
        command: httpd -f -h /www
        volumes: ["./drop:/www/drop:ro"]
        healthcheck: {test: wget -qO- 127.0.0.1/word, interval: 200ms}
    secrets:
      token: {file: note.txt}
    """


def project(folder, text, files=None, **options):
    write_files(folder, {"docker-compose.yaml": text.replace("TINY", TINY), **(files or {})})
    return Compose(folder / "docker-compose.yaml", **options)


def page(sandbox, url):
    return python(sandbox, f"import urllib.request as r; print(r.urlopen({url!r}).read().decode())")


def test_services_live_with_the_sandbox_and_trials_share_nothing(docker, image, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "leaked")
    web = f"FROM {TINY}\nARG WORD\nRUN mkdir /www && echo $WORD > /www/word\n"
    files = {"web/Dockerfile": web, "drop/old": "old", "note.txt": "noted"}
    compose = project(tmp_path, SHOP, files, variables={"WHO": "a$b"})
    spec = SandboxSpec(image, compose=compose, env={"TASK": "$x"}, resources=Resources(cpus=1, memory_mb=200))
    with opened() as backend:
        first, second = backend.start(spec), backend.start(spec)
        assert list(first.services) == ["web"]
        assert sh(first, 'echo "$GREETING $HOST $TASK $PWD"') == "${literal} a$b unset $x /app"
        assert page(first, "http://web/word") == page(first, "http://shop/word") == "a$b"
        assert (
            sh(first, "cat /etc/note.txt /run/secrets/token /drop/old; echo new > /drop/new")
            == "notednotedold"
        )
        assert page(first, "http://web/drop/new") == "new"
        assert sh(second, "ls /drop") == "old"
        assert not (tmp_path / "drop/new").exists()
        assert run(first, ["python3", "-c", "bytearray(400 << 20)"]).out_of_memory

        service = first.services["web"]
        assert run(service, ["sh", "-c", "touch /www/drop/x"]).code == 1
        assert run(service, ["sh", "-c", "sleep 1000"], timeout=0.2).timed_out
        assert page(first, "http://web/word") == "a$b"
        assert fetch(service, "/www/word")["word"][1] == b"a$b\n"

        first.end()
        with pytest.raises(SandboxError, match="ended"):
            run(service, ["true"])
        eventually(
            lambda: not any(first.name in thing for thing in things_of(docker.engine, owner_of(backend)))
        )
    assert things_of(docker.engine, owner_of(backend)) == []


@pytest.mark.parametrize("network", ["none", "open"])
def test_an_offline_tasks_services_have_no_way_out_whatever_they_declare(docker, start, tmp_path, network):
    text = """\
        services:
          own: {image: TINY, command: sleep 1000, networks: [outside]}
          bridged: {image: TINY, command: httpd -f, network_mode: bridge}
        networks:
          outside: {internal: false}
        """
    # The nearest thing outside a project: a server of ours on the engine's own network.
    outside = start(network="host")
    sh(outside, "python3 -u -m http.server 0 >/log 2>&1 &")
    port = eventually(lambda: re.search(r"port (\d+)", sh(outside, "cat /log")))[1]
    sandbox = start(compose=project(tmp_path, text), network=network)
    for service in sandbox.services.values():
        found = docker.engine.call("GET", f"{service.path}/json", "inspect")
        (joined,) = found["NetworkSettings"]["Networks"].values()
        gateway = ip_interface(f"{joined['IPAddress']}/{joined['IPPrefixLen']}").network[1]
        reached = run(service, ["nc", "-w", "2", str(gateway), port, "-e", "true"]).code == 0
        assert reached == (network == "open")
        assert (found["HostConfig"]["Dns"] == ["127.0.0.1"]) == (network == "none")
    if network == "none":
        python(sandbox, "import socket; socket.create_connection(('bridged', 80))")
        networks = docker.engine.labelled("networks", f"runner.project={sandbox.name}")
        assert [each["Internal"] for each in networks] == [True, True]


def test_keys_that_only_compose_reads_still_apply(start, tmp_path):
    text = """\
        include: [db.yaml]
        services:
          main:
            extends: {file: db.yaml, service: db}
            image: ${MAIN_IMAGE_NAME}
            hostname: desk
            env_file: main.env
            extra_hosts: ["far:192.0.2.1"]
            links: ["db:store"]
            tmpfs: /scratch
            ulimits: {nofile: "${FILES:-321}"}
            shm_size: 8m
            mem_limit: ${MEMORY}
        """
    database = f"services: {{db: {{image: '{TINY}', command: sleep 1000, cap_drop: [KILL], restart: 'no'}}}}"
    sandbox = start(compose=project(tmp_path, text, {"db.yaml": database, "main.env": "A='$1'"}))
    assert sh(sandbox, "echo $HOSTNAME $A $(ulimit -n) $(stat -fc %T /scratch)") == "desk $1 321 tmpfs"
    assert sh(sandbox, "getent hosts far store").startswith("192.0.2.1")


def test_main_runs_its_own_command_and_has_ports(start, tmp_path):
    text = "services: {main: {command: [sh, -c, 'touch /ran; exec sleep 1000']}}"
    ports = {7000: lambda connection: connection.sendall(b"hello")}
    sandbox = start(compose=project(tmp_path, text), run_entrypoint=True, ports=ports)
    eventually(lambda: run(sandbox, "test -e /ran").code == 0)
    assert sandbox.busy()
    assert sh(sandbox, "cat < /dev/tcp/127.0.0.1/7000") == "hello"


def test_a_service_is_read_without_freezing_its_health_check(start, tmp_path, monkeypatch):
    text = "services: {db: {image: TINY, command: sleep 1000, healthcheck: {test: 'true', interval: 200ms}}}"
    service = start(compose=project(tmp_path, text)).services["db"]
    monkeypatch.setattr(service.engine, "request", request := Mock(wraps=service.engine.request))
    assert fetch(service, "/etc/passwd")["passwd"][1].startswith(b"root:")
    assert [call for call in request.call_args_list if call.args[1].endswith("/pause")] == []


def test_the_flag_grants_a_host_mount(image, tmp_path):
    write_files(tmp_path, {"outside/file": "from the host"})
    text = json.dumps({"services": {"main": {"volumes": [f"{tmp_path}/outside:/mnt:ro"]}}})
    with opened(allow_privileged=True) as backend:
        sandbox = backend.start(SandboxSpec(image, compose=project(tmp_path / "task", text)))
        assert sh(sandbox, "cat /mnt/file") == "from the host"


@pytest.mark.parametrize(
    ("service", "timeout", "message"),
    [
        (
            "{image: TINY, command: [sh, -c, 'echo no database; exit 3']}",
            600,
            r"(?s)did not start.*db \| no database",
        ),
        (
            "{image: TINY, command: sleep 1000, healthcheck: {test: 'false', interval: 1h}}",
            2,
            "not ready within 2 s",
        ),
        ("{image: 'no-such-image:1'}", 600, "no-such-image:1 is not in the local store"),
    ],
)
def test_a_service_that_fails_is_named_and_leaves_nothing(docker, image, tmp_path, service, timeout, message):
    waits = "{depends_on: {db: {condition: service_completed_successfully}}}"
    compose = project(tmp_path, f"services: {{main: {waits}, db: {service}}}", timeout=timeout)
    with opened() as backend, pytest.raises(BuildError, match=message):
        backend.start(SandboxSpec(image, compose=compose))
    assert things_of(docker.engine, owner_of(backend)) == []
