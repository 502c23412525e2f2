"""`runner run` on bundles with a compose file, on every back end."""

import json
from pathlib import Path

import pytest

from tests.support.bundles import BASE, OFFLINE, write_task
from tests.support.cli import runner_json
from tests.support.needs import missing

pytestmark = pytest.mark.slow

LEDGER = {
    "task.toml": f"""\
artifacts = [{{source = "/dump/ledger.txt", service = "ledger"}}]
{OFFLINE}env = {{PRICE = "42"}}
[[verifier.collect]]
service = "ledger"
command = "mkdir /dump && cp /www/entries /dump/ledger.txt"
""",
    "environment/docker-compose.yaml": """\
        services:
          main:
            depends_on: {ledger: {condition: service_healthy}}
          ledger:
            build: ledger
            environment: ["PRICE=${PRICE}"]
            healthcheck: {test: test -e /www/entries, interval: 200ms, retries: 100}
        """,
    "environment/ledger/Dockerfile": f"""\
        FROM {BASE}
        WORKDIR /www
        COPY serve.py /
        CMD ["python3", "/serve.py"]
        """,
    "environment/ledger/serve.py": """\
        import os, socket
        server, entries = socket.create_server(("", 9000)), open("entries", "ab", 0)
        while client := server.accept()[0]:
            entries.write(line := client.recv(99).strip() + f" {os.environ['PRICE']}\\n".encode())
            client.sendall(line)
            client.close()
        """,
    "solution/solve.sh": "#!/bin/bash\nexec 3<>/dev/tcp/ledger/9000; echo apple >&3; cat <&3\n",
    "tests/test.sh": """\
        #!/bin/bash
        exec 3<>/dev/tcp/ledger/9000; echo pear >&3
        [ "$(cat <&3)" = "pear 42" ] && echo 1 > /logs/verifier/reward.txt
        """,
}


@pytest.fixture
def run(backend, tmp_path):
    if not backend.abilities.compose:
        missing("Docker Compose is not installed; run .ci/install-engine.")

    def run(files, *flags):
        task = write_task(tmp_path / "task", files)
        return runner_json("run", task, "-e", backend.name, "-o", tmp_path / "jobs", *flags)["trials"]

    return run


@pytest.mark.parametrize(("mode", "attempts"), [("shared", 2), ("snapshot", 1)])
def test_services_hooks_and_their_artifacts(run, mode, attempts):
    trials = run(LEDGER, "-k", attempts, "--verifier-mode", mode)
    outcomes = [(trial["status"], trial["score"], trial["error"]) for trial in trials]
    assert outcomes == [("graded", 1, None)] * attempts
    for trial in trials:
        assert Path(trial["dir"], "artifacts/dump/ledger.txt").read_text() == "apple 42\n"
        manifest = json.loads(Path(trial["dir"], "artifacts/manifest.json").read_text())
        assert [entry["status"] for entry in manifest if entry.get("service") == "ledger"] == ["ok"]


def test_a_separate_verifier_gets_a_services_artifact(run):
    files = {
        **LEDGER,
        "task.toml": LEDGER["task.toml"].replace(
            "[[verifier", '[verifier]\nenvironment_mode = "separate"\n[[verifier'
        ),
        "tests/test.sh": "#!/bin/bash\ngrep -c 'apple 42' /dump/ledger.txt > /logs/verifier/reward.txt\n",
    }
    trials = run(files, "-a", "oracle", "-a", "nop")
    assert {trial["agent"]: trial["score"] for trial in trials} == {"oracle": 1, "nop": 0}


def test_a_compose_file_alone_can_define_the_environment(run):
    files = {
        "environment/Dockerfile": None,
        "environment/docker-compose.yaml": f"services: {{main: {{image: '{BASE}', working_dir: /app}}}}",
        "solution/solve.sh": "#!/bin/bash\necho 42 > answer.txt\n",
    }
    assert [trial["score"] for trial in run(files)] == [1]
