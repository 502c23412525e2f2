"""Jobs on a real Ray cluster. `test_cluster.py` runs this file in namespaces of its own; nothing else may."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from runner.authoring.new import new_task
from runner.records.store import read_trial
from tests.support.bundles import OFFLINE, write_files, write_task
from tests.support.cli import RUNNER, runner
from tests.support.judges import by_words
from tests.support.model_server import KEY, Fail, Hang, ModelServer, Say
from tests.support.processes import command_lines

if [name for _, name in socket.if_nameindex()] != ["lo"] or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
    raise RuntimeError("Ray must not run where it can reach a network. Run tests/job/test_cluster.py.")

NODE = {"num_cpus": 3, "memory": 1 << 30, "include_dashboard": False}
SOLVE = Say(calls=[("bash", {"command": "echo 42 > /app/answer.txt"})])
MODEL = ("-m", "openai/stand-in")
PATIENCE = 120


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    # Not under tmp_path, which is too long a name for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        os.environ["RAY_TMPDIR"] = folder
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        cluster = Cluster(True, head_node_args={**NODE, "_system_config": quick})
        cluster.second, cluster.folder = cluster.add_node(**NODE), Path(folder)
        yield cluster
        cluster.shutdown()


class Driver:
    """Runs `runner` in a folder that the nodes cannot see: for them, it is an empty mount point."""

    def __init__(self, cluster, tmp_path):
        self.files, self._seen_at, self._address = tmp_path / "files", tmp_path / "driver", cluster.address
        self.files.mkdir()
        self._seen_at.mkdir()
        self.job = self.files / "jobs" / "job"

    def start(self, *arguments, env=None):
        hide = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && cd "$1" && shift && exec "$@"']
        if arguments[0] == "run":
            arguments = (*arguments, "--ray", self._address, "--job-name", "job")
        argv = [*hide, self.files, self._seen_at, *RUNNER, *map(str, arguments)]
        return subprocess.Popen(
            argv,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, expect):
        self.stdout, stderr = process.communicate(timeout=PATIENCE)
        output = stderr + self.stdout
        assert process.returncode == expect, output
        assert "Traceback" not in output and "SIGTERM" not in output, output
        return output

    def run(self, *arguments, env=None, expect=0):
        return self.finish(self.start(*arguments, env=env), expect)

    def trials(self):
        return [read_trial(path.parent) for path in sorted(self.job.glob("*/result.json"))]


@pytest.fixture
def driver(cluster, tmp_path):
    return Driver(cluster, tmp_path)


def node_of(trial):
    return (trial.dir / "trial.log").read_text().rpartition("Ray node")[2]


def solving(asked):
    return Say("Done.") if asked.results else SOLVE


def test_bundles_and_agents_go_out_and_results_come_back_with_no_secret_saved(cluster, driver):
    token, in_dotenv = "host-value-71d0c2aa", "dotenv-value-5be19f"
    write_task(
        driver.files / "suite/tasks/one",
        {
            "task.toml": f'{OFFLINE}[verifier.env]\nTOKEN = "${{TASK_TOKEN}}"\n',
            "record.yaml": "uses: [verifiers/checks]\n",
            "tests/test.sh": """\
                #!/bin/bash
                echo "$TOKEN"
                seq 300000 > /logs/verifier/long.txt
                [ ${#TOKEN} = 19 ] && . /tests/lib/verifiers/checks/check.sh
                """,
        },
    )
    write_files(
        driver.files,
        {
            "suite/tasks/CONVENTIONS.md": "Be brief.\n",
            "suite/verifiers/checks/check.sh": "grep -c 42 /app/answer.txt > /logs/verifier/reward.txt\n",
            "mine/solve.sh": "#!/bin/bash\ncp /solution/answer /app/answer.txt\n",
            "mine/answer": "42\n",
            "own.py": """\
                class Own:
                    def __init__(self, model):
                        pass

                    async def run(self, instruction, sandbox):
                        await sandbox.exec("echo 42 > /app/answer.txt")
                """,
            "agent/agent.yaml": """\
                name: filed
                model: {provider: openai, name: stand-in, api_key: "${FILE_KEY}"}
                instructions: {file: prompt.md}
                """,
            "agent/prompt.md": "From the prompt's file.\n",
            "agent/.env": f"FILE_KEY={in_dotenv}\n",
        },
    )
    seen = []

    def model(asked):
        seen.extend(command_lines())
        return solving(asked)

    agents = ("-a", "oracle", "-a", "script:mine", "-a", "own:Own", "-a", "agent/agent.yaml", "-a", "model")
    with ModelServer(model) as server:
        driver.run("run", "suite/tasks", *agents, *MODEL, "-y", env={**server.env(), "TASK_TOKEN": token})
    trials = driver.trials()
    assert [trial.score for trial in trials] == [1] * 5
    assert {asked.key for asked in server.requests} == {KEY, in_dotenv}
    assert any("From the prompt's file." in asked.system for asked in server.requests)
    assert all("Be brief." in asked.inputs[0] for asked in server.requests)
    for trial in trials:
        assert trial.task_path.endswith("driver/suite/tasks/one")
        assert (trial.dir / "verifier/long.txt").read_text().split() == list(map(str, range(1, 300001)))
        assert "[masked]" in (trial.dir / "verifier/test-stdout.txt").read_text()
    places = (cluster.folder, driver.job, Path(os.environ["RUNNER_HOME"], "cluster"))
    saved = [path.read_bytes() for place in places for path in place.rglob("*") if path.is_file()]
    assert any(b"raylet" in line for line in seen)
    assert not [one for one in (KEY, token, in_dotenv) for data in [*saved, *seen] if one.encode() in data]


@pytest.mark.parametrize(("declared", "fit"), [("", 6), ("memory_mb = 600\n", 2)])
def test_trials_fill_the_cluster_as_far_as_what_they_declare_allows(driver, declared, fit):
    write_task(driver.files / "task", {"task.toml": OFFLINE + declared})
    lock, full, counts = threading.Lock(), threading.Event(), {"now": 0, "most": 0}

    def model(asked):
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts.values())
            if counts["now"] == fit:
                threading.Timer(0.5, full.set).start()
        full.wait(PATIENCE / 2)
        with lock:
            counts["now"] -= 1
        return Say("Done.")

    with ModelServer(model) as server:
        driver.run("run", "task", *MODEL, "-k", fit + 1, *(("-n", 8) if declared else ()), env=server.env())
    assert counts["most"] == fit
    assert len({node_of(trial) for trial in driver.trials()}) == 2


def test_what_no_node_can_run_is_refused_before_anything_starts(driver):
    write_task(driver.files / "tasks/wide", {"task.toml": f"{OFFLINE}cpus = 4\n"})
    write_task(driver.files / "tasks/large", {"task.toml": f"{OFFLINE}memory_mb = 2048\n"})
    write_task(
        driver.files / "tasks/composed", {"environment/docker-compose.yaml": "services: {main: {tty: true}}"}
    )
    output = driver.run("run", "tasks", expect=3)
    assert "wide cannot run here: it needs 4 CPUs on one node, and the most that any offers is 3" in output
    assert "2,048 MiB of memory" in output
    assert "services.main.tty" in output
    assert not driver.job.exists()


def test_the_budget_stops_a_trial_before_its_next_request(driver):
    write_task(driver.files / "task")
    with ModelServer(lambda asked: SOLVE) as server:
        a_dollar_each = ("--price", "100000,0", "--max-cost", 2.5)
        output = driver.run("run", "task", *MODEL, *a_dollar_each, env=server.env(), expect=1)
    [trial] = driver.trials()
    assert "has spent $3 of its $2.5" in output
    assert (len(server.requests), trial.status, trial.usage.cost_usd) == (3, "cancelled", 3)
    assert json.loads((trial.dir / "agent/trajectory.json").read_text())["steps"]


def test_a_key_refused_on_one_node_stops_the_trials_on_all(driver):
    write_task(driver.files / "task")
    together = threading.Barrier(4)
    with ModelServer(lambda asked: Hang() if together.wait(PATIENCE) else Fail(401, "bad key")) as server:
        output = driver.run("run", "task", *MODEL, "-k", 9, "-n", 4, env=server.env(), expect=1)
    assert "bad key" in output
    assert [trial.status for trial in driver.trials()] == ["cancelled"] * 4
    assert len(server.requests) == 4


def test_a_signal_ends_running_and_waiting_trials_and_resume_finishes_them(driver):
    write_task(driver.files / "task", {"task.toml": f"{OFFLINE}cpus = 2\n"})
    sleep = Say(calls=[("bash", {"command": "sleep 98765"})])
    with ModelServer(lambda asked: sleep) as server:
        process = driver.start("run", "task", *MODEL, "-k", 3, "-n", 3, env=server.env())
        deadline = time.monotonic() + PATIENCE
        while list(command_lines()).count(b"sleep\x0098765\x00") < 2:
            assert time.monotonic() < deadline
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
        process.send_signal(signal.SIGTERM)
        driver.finish(process, expect=130)
        assert [trial.status for trial in driver.trials()] == ["cancelled"] * 3
        # Each node had room for one, whose files came back.
        assert len(list(driver.job.glob("*/agent/trajectory.json"))) == 2
        assert not any(b"98765" in line for line in command_lines())
        server.model = solving
        driver.run("resume", "jobs/job", "--ray", "auto", env=server.env())
    assert [trial.score for trial in driver.trials()] == [1] * 3


def test_an_address_where_nothing_listens_is_an_error(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = runner("run", write_task(tmp_path / "task"), "--ray", address, cwd=tmp_path, expect=3)
    assert f"No Ray cluster answers at {address}" in done.stderr


def test_after_a_node_is_killed_every_trial_has_exactly_one_result(cluster, driver):
    """It comes last, since the node stays dead."""
    write_task(driver.files / "task")
    lock, held, full, killed = threading.Lock(), [], threading.Event(), threading.Event()

    def model(asked):
        if not asked.results:
            with lock:
                held.append(asked)
                place = len(held)
            # Four trials finish. The next six then fill both nodes.
            if place == 10:
                full.set()
            if place > 4:
                killed.wait(PATIENCE)
        return solving(asked)

    with ModelServer(model) as server:
        process = driver.start("run", "task", *MODEL, "-k", 12, "--json", env=server.env())
        assert full.wait(PATIENCE)
        finished = {path: path.stat().st_mtime_ns for path in driver.job.glob("*/result.json")}
        cluster.remove_node(cluster.second, allow_graceful=False)
        said = b""
        while b"has left the cluster" not in said:
            chunk = os.read(process.stderr.fileno(), 1 << 16)
            assert chunk, said
            said += chunk
        killed.set()
        output = said.decode(errors="replace") + driver.finish(process, expect=0)
    assert "(raylet)" not in output and "Traceback" not in output, output
    assert sorted((trial.attempt, trial.score) for trial in driver.trials()) == [(n, 1) for n in range(1, 13)]
    assert len(json.loads(driver.stdout)["trials"]) == 12
    assert len(finished) == 4
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    lost = [read_trial(path) for path in (driver.job / "tries").iterdir()]
    assert lost
    assert {(one.error.kind, one.error.retryable, one.score) for one in lost} == {("NodeLost", True, None)}


def test_an_outage_at_grading_is_retried_on_the_stored_work(driver):
    """The index is down for the first grading, its repeat and the control."""
    with socket.create_server(("127.0.0.1", 0)) as index:

        def serve():
            for answer in (b"down", b"down", b"down", b"up"):
                with index.accept()[0] as client:
                    client.sendall(answer)

        threading.Thread(target=serve, daemon=True).start()
        test = f"""\
            #!/bin/bash
            grep -q up < /dev/tcp/127.0.0.1/{index.getsockname()[1]} || echo 'E: Failed to fetch' > log
            cat log || grep -c 42 answer.txt > /logs/verifier/reward.txt
            """
        write_task(driver.files / "task", {"task.toml": "", "tests/test.sh": test})
        write_files(driver.files, {"mine.sh": "date +%N; echo 42 > answer.txt"})
        driver.run("run", "task", "-a", "script:mine.sh", "--host-network", "--min-score", 1)
    printed = [path.read_text() for path in driver.job.rglob("agent/script.txt")]
    assert len(printed) == 2 and printed[0] == printed[1]


def test_the_rows_of_a_table(driver):
    write_files(driver.files, {"cases.csv": "question,answer\nOne?,1\nTwo?,2\n"})
    runner("new", "quiz", "--table", "cases.csv", cwd=driver.files, expect=0)
    settings = driver.files / "quiz/task.toml"
    settings.write_text(settings.read_text().replace("2048", "256"))
    driver.run("run", "quiz", "--min-score", 1)
    assert len({trial.task for trial in driver.trials()}) == 2


def test_the_judge_gets_the_drivers_key_and_its_outage_is_retried_on_the_stored_work(driver):
    new_task(driver.files / "task", template="judge")
    (driver.files / "task/task.toml").write_text(OFFLINE)
    outage = [Fail(503, retry_after="3600")]
    with ModelServer(lambda asked: outage.pop() if outage else by_words(asked)) as server:
        driver.run("run", "task", "--judge-model", "openai/judge", env=server.env())
    [trial] = driver.trials()
    assert (trial.score, trial.usage, trial.judge_usage.input_tokens) == (1, None, 30)
    assert {asked.key for asked in server.requests} == {KEY}
    assert "agent" not in {span.phase for span in trial.timings}
