"""Compose projects, on every back end."""

import pytest

from runner.sandbox.protocol import BuildError, Compose, Resources, SandboxError
from tests.support.bundles import BASE, write_files
from tests.support.needs import missing
from tests.support.sandboxes import eventually, fetch, python, run, sh, sleepers

SHOP = """\
    x-own: &own {image: "${MAIN_IMAGE_NAME}"}
    services:
      main:
        depends_on: {web: {condition: service_healthy}}
        command: sh -c 'cat /data/order > /tmp/seen; exec sleep 1001'
        volumes: ["data:/data:ro"]
      setup:
        <<: *own
        entrypoint: [sh, -c]
        command: ["sleep 0.1; echo setup >> /data/order"]
        volumes: ["data:/data"]
        depends_on: [twin]
      web:
        build: {context: web, args: {WORD: "${WHO}"}, target: served}
        depends_on: {setup: {condition: service_completed_successfully}}
        volumes: ["data:/data", "kept:/www"]
        expose: [80]
        healthcheck: {interval: 100ms, retries: 300}
      twin:
        <<: *own
        command: sh -c 'python3 -m http.server -b 127.0.0.1 81 & exec python3 -m http.server 80'
        working_dir: /etc
        user: ${USER}
        environment: {ROLE: twin}
        healthcheck:
          test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/80 && : </dev/tcp/127.0.0.1/81"]
          interval: 100ms
          retries: 300
    volumes: {data: , kept: }
    """
WEB = f"""\
    FROM {BASE} AS served
    ARG WORD
    WORKDIR /www
    RUN echo $WORD > word
    HEALTHCHECK --interval=1h CMD bash -c ': </dev/tcp/127.0.0.1/80'
    CMD echo web >> /data/order; sleep 1002 & exec python3 -m http.server 80
    FROM served
    CMD false
    """
CONNECT = """
import socket
for address in {}:
    try:
        socket.create_connection(address, 2)
        print("open")
    except OSError:
        print("shut")
"""


@pytest.fixture
def project(backend, tmp_path):
    if not backend.abilities.compose:
        missing("Docker Compose is not installed; run .ci/install-engine.")

    def save(text, files=None, **options):
        write_files(tmp_path, {"docker-compose.yaml": text, **(files or {})})
        return Compose(tmp_path / "docker-compose.yaml", **options)

    return save


def page(sandbox, url):
    return python(sandbox, f"import urllib.request as r; print(r.urlopen({url!r}).read().decode())")


def reached(container, *addresses):
    return python(container, CONNECT.format(addresses)).split()


def test_main_alone(project, start, snapshot):
    text = """\
        services:
          main:
            image: ${MAIN_IMAGE_NAME}
            command: [sh, -c, "touch /ran; exec sleep infinity"]
            environment: [GREETING=$$hi, TASK=loses]
            working_dir: /made
            volumes: ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]
            deploy: {resources: {limits: {cpus: "${CPUS}", memory: "${MEMORY}"}}}
        """
    limits, ports = Resources(memory_mb=200), {7000: lambda connection: connection.sendall(b"hello")}
    sandbox = start(
        compose=project(text), env={"TASK": "wins"}, run_entrypoint=True, resources=limits, ports=ports
    )
    assert sandbox.services == {}
    assert sh(sandbox, "echo $GREETING $TASK $PWD") == "$hi wins /made"
    assert sh(sandbox, "cat < /dev/tcp/127.0.0.1/7000") == "hello"
    assert run(sandbox, ["python3", "-c", "b'x' * (400 << 20); input()"]).out_of_memory
    eventually(lambda: run(sandbox, "test -e /ran").code == 0)
    copy = start(snapshot(sandbox, keep_running=True), beside=sandbox)
    assert sh(copy, "echo $GREETING $PWD") == "$hi /made"


@pytest.mark.slow
def test_services(backend, project, start, snapshot):
    user = "nobody" if backend.abilities.second_user else "root"
    compose = project(SHOP, {"web/Dockerfile": WEB}, variables={"WHO": "plum", "USER": user})
    main = start(compose=compose, run_entrypoint=True, ports={7000: lambda _: None})
    web, twin = main.services["web"], main.services["twin"]
    assert sorted(main.services) == ["setup", "twin", "web"]
    assert eventually(lambda: run(main, "cat /tmp/seen 2>&-").text) == "setup\nweb"
    assert sh(twin, "echo $(whoami) $PWD $ROLE") == f"{user} /etc twin"

    # Two services listen on one port, and each has its own loopback.
    assert page(main, "http://web/word") == page(twin, "http://web/word") == "plum"
    assert page(main, "http://twin/passwd").startswith("root:")
    assert reached(main, ("twin", 81), ("127.0.0.1", 80), ("main", 80)) == ["shut"] * 3
    assert reached(web, ("127.0.0.1", 7000), ("main", 7000)) == ["shut"] * 2
    if backend.name == "native":  # Docker's offline networks are tested against its own gateway.
        for container in (main, web):
            assert len(sh(container, "cat /proc/net/route").splitlines()[1:]) == 1

    assert 1002 in sleepers(web) and 1002 not in sleepers(main) and 1001 not in sleepers(web)
    assert run(main, "test -e /www || touch /data/new").code == 1
    assert run(web, "sleep 1000", timeout=0.1).timed_out
    main.kill_agent()
    assert fetch(web, "/www/word")["word"][1] == b"plum\n"
    assert fetch(main.services["setup"], "/data/order")["order"][1] == b"setup\nweb\n"

    verifier = start(snapshot(main, keep_running=True), beside=main)
    address = sh(main, "getent hosts web").split()[0]
    assert page(verifier, f"http://{address}/word") == "plum"
    main.end()
    with pytest.raises(SandboxError, match="ended"):
        run(web, "true")


def test_a_volume_is_one_trials_own_and_in_no_snapshot(project, start):
    compose = project("{services: {main: {volumes: ['data:/var/log']}}, volumes: {data: {name: fixed}}}")
    first, second = start(compose=compose), start(compose=compose)
    sh(first, "touch /var/log/mine")
    assert run(second, "test -e /var/log/mine").code == 1
    assert "/var/log" in first.unsaved()


@pytest.mark.parametrize(
    ("settings", "timeout", "message"),
    [
        ("command: [sh, -c, 'echo no database; exit 3']", 600, r"(?s)did not start.*db \| no database"),
        ("command: no-such-program", 600, "(?s)did not start.*no-such-program"),
        ("command: sleep 1000, healthcheck: {test: 'false', interval: 10ms}", 600, "db.* is unhealthy"),
        ("command: sleep 1000, healthcheck: {test: 'true', interval: 1h}", 0.5, "not ready within 0.5 s"),
    ],
)
def test_a_service_that_fails_is_named(project, start, settings, timeout, message):
    condition = "service_healthy" if "health" in settings else "service_completed_successfully"
    text = f"""\
        services:
          main: {{depends_on: {{db: {{condition: {condition}}}}}}}
          db: {{image: $MAIN_IMAGE_NAME, {settings}}}
        """
    with pytest.raises(BuildError, match=message):
        start(compose=project(text, timeout=timeout))
