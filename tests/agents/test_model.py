"""The model agent, through the vendors' real clients, against a scripted server."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import runner as api
from runner.bundle.contents import list_files
from runner.models import providers
from tests.support.bundles import OFFLINE, write_files, write_task
from tests.support.cli import runner, runner_json
from tests.support.model_server import KEY, Drop, Fail, Hang, ModelServer, Say, in_order
from tests.support.trials import check, two_steps, without_bash
from tests.support.waiting import runs_out_when

ROOT = Path(__file__).parents[2]
MODELS = ["anthropic/claude-sonnet-4-6", "openai/gpt-4o"]
SOLVE = Say(calls=[("write_file", {"path": "answer.txt", "content": "42\n"})])

pytestmark = pytest.mark.usefixtures("native")


def bash(command, **more):
    return Say(calls=[("bash", {"command": command, **more})])


def trajectory(folder):
    return json.loads(Path(folder, "agent/trajectory.json").read_text())


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Run a scripted model on a trivial task, in process and with no pause between retries."""
    opened = providers.open_provider
    monkeypatch.setattr(
        providers, "open_provider", lambda one, *models: opened(replace(one, backoff=(0, 0, 0)), *models)
    )
    monkeypatch.setattr("runner.trial.run.LONGEST_BACKOFF", 0)

    def run(script, files=None, models=MODELS[0], **options):
        with ModelServer(script) as server:
            for name, value in server.env().items():
                monkeypatch.setenv(name, value)
            job = api.run(write_task(tmp_path / "task", files), models=models, jobs_dir=tmp_path, **options)
        return job.trials[0], server.requests

    return run


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_scripted_model_solves_the_flagship_through_the_tools(tmp_path, model):
    files = {
        f"oracles/portfolio/{name}": path for name, path in list_files(ROOT / "oracles/portfolio").items()
    }
    files["solve.py"] = ROOT / "tasks/pf-e2e-change-request/solution/solve.py"
    writes = [
        ("write_file", {"path": f"/tmp/w/{name}", "content": path.read_text()})
        for name, path in files.items()
    ]

    def script(asked):
        step = "amend" if "trades_v2.csv" in asked.inputs[0] else "plan"
        work = [*writes, ("bash", {"command": f"RUNNER_STEP={step} python3 /tmp/w/solve.py"})]
        return Say("Done.") if asked.results else Say(calls=work, cache_read=100)

    with ModelServer(script) as server:
        job = runner_json(
            "run",
            "tasks/pf-e2e-change-request",
            "-m",
            model,
            "--ak",
            "temperature=0.5",
            cwd=tmp_path,
            env=server.env(),
        )
    (trial,) = job["trials"]
    assert (trial["agent"], trial["score"]) == (model, 1)
    assert [len(asked.inputs) for asked in server.requests] == [1, 1, 1, 1]
    assert server.requests[0].body["temperature"] == 0.5
    assert ("cache_control" in json.dumps(server.requests[0].body)) == model.startswith("anthropic")
    saved = trajectory(Path(trial["dir"], "steps/amend"))
    totals = saved["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_cached_tokens"]) == (120, 100)
    assert totals["total_cost_usd"] > 0 and saved["extra"]["stop_reason"] == "finished"


@pytest.mark.slow
def test_the_tools(attempt, backend):
    port = "(exec 3<>/dev/tcp/127.0.0.1/8000) 2>/dev/null"
    replies = [
        bash(f"python3 -m http.server 8000 >/dev/null 2>&1 & until {port}; do sleep 0.1; done"),
        bash("echo before; sleep 600", timeout=4),
        bash("seq 100000 | tee long; exit 3"),
        Say(
            calls=[
                ("read_file", {"path": "long", "first_line": 7, "lines": 2}),
                ("read_file", {"path": "no"}),
            ]
        ),
        Say(
            calls=[
                ("write_file", {"path": "a b/$(c)/-d", "content": "é"}),
                ("read_file", {"path": "a b/$(c)/-d"}),
            ]
        ),
        Say(
            calls=[
                ("bash", "{not json"),
                ("bash", {"cmd": "ls"}),
                ("bash", {"command": "\0"}),
                ("python", {}),
            ]
        ),
        Say("Done."),
    ]
    trial, requests = attempt(
        in_order(*replies), {"tests/test.sh": check(port)}, MODELS[1], backend=backend.name
    )
    _, hung, long, part, absent, _, written, *malformed = requests[-1].results
    assert trial.score == 1
    assert hung.startswith("before") and "ended after 4 s" in hung
    assert "bytes left out" in long and long.endswith("100000\n\n[exit code 3]") and len(long) < 31_000
    assert (part, written) == ("7\n8\n", "é") and "No such file" in absent
    causes = ("valid JSON", "command", "NUL", "unknown tool")
    assert all(
        text.startswith("Error") and cause in text for text, cause in zip(malformed, causes, strict=True)
    )


@pytest.mark.slow
def test_an_agent_that_searches_everywhere_finds_no_key(attempt, backend, tmp_path):
    pattern = f"{KEY[:-1]}[{KEY[-1]}]"
    hunt = f"""env | grep '{pattern}'; grep -a '{pattern}' /proc/*/environ /proc/*/cmdline 2>/dev/null
        grep -rls '{pattern}' /app /etc /home /logs /opt /root /run /tmp /usr/local /var; echo searched"""
    _, requests = attempt(in_order(bash(hunt), Say(f"A server that echoes {KEY}.")), backend=backend.name)
    assert (requests[-1].results, requests[0].key) == (["searched\n"], KEY)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*tried again")
@pytest.mark.parametrize("fault", [Fail(429), Fail(500), Drop(midway=True)])
@pytest.mark.parametrize("model", MODELS)
def test_an_outage_is_retried_and_then_is_an_error(attempt, fault, model):
    assert attempt(in_order(fault, fault, SOLVE, Say("Done.")), models=model)[0].score == 1
    trial, _ = attempt(in_order(SOLVE, fault), models=model)
    assert (trial.status, trial.score, trial.error.retryable) == ("error", None, True)
    assert len(list((trial.dir.parent / "tries").iterdir())) == 2
    assert trajectory(trial.dir)["extra"]["stop_reason"] == "error"


@pytest.mark.slow
def test_a_refused_key_stops_the_job_at_once(tmp_path):
    write_task(tmp_path / "task")
    with ModelServer(in_order(Fail(401, f"bad key {KEY}"))) as server:
        done = runner(
            "run",
            "task",
            "-m",
            MODELS[0],
            "-k",
            20,
            "-n",
            1,
            "--json",
            cwd=tmp_path,
            env=server.env(),
            expect=1,
        )
    assert len(server.requests) == 1 and "key" in done.stderr and KEY not in done.stderr
    assert {trial["status"] for trial in json.loads(done.stdout)["trials"]} == {"cancelled"}


@pytest.mark.parametrize(
    ("then", "options", "stop"),
    [
        (bash("true"), {"max_turns": 3}, "turns"),
        (Fail(400, "prompt is too long: 300000 tokens > 200000 maximum"), {}, "context"),
        (Say("No.", stop="refusal"), {}, "refusal"),
    ],
)
def test_running_out_is_graded_and_says_so(attempt, then, options, stop):
    trial, _ = attempt(in_order(SOLVE, then), **options)
    assert (trial.score, trial.steps[0].stop, trajectory(trial.dir)["extra"]["stop_reason"]) == (
        1,
        stop,
        stop,
    )


def test_running_out_of_time_is_graded_once_the_model_has_answered(attempt, monkeypatch):
    hanging = threading.Event()
    monkeypatch.setattr("runner.agents.model.Deadline", lambda *_: runs_out_when(hanging))
    trial, _ = attempt(lambda asked: (hanging.set() or Hang()) if asked.results else SOLVE)
    assert (trial.score, trial.steps[0].stop) == (1, "timeout")
    assert trajectory(trial.dir)["extra"]["stop_reason"] == "timeout"


@pytest.mark.filterwarnings("ignore:.*tried again")
def test_a_server_that_never_answers_is_an_error_and_not_a_zero(attempt):
    trial, _ = attempt(in_order(Hang()), {"task.toml": OFFLINE + "[agent]\ntimeout_sec = 0.5"})
    assert (trial.score, trial.error.kind, trial.error.retryable) == (None, "ProviderDown", True)


def test_an_image_without_bash_is_an_error_before_anything_is_spent(attempt):
    trial, requests = attempt(in_order(SOLVE, "Done."), without_bash())
    assert (trial.score, requests) == (None, []) and "need bash" in trial.error.cause


@pytest.mark.parametrize(("options", "most"), [({}, 128_000), ({"max_tokens": 99}, 99)])
def test_a_reply_has_room_for_a_long_file(attempt, options, most):
    assert attempt(in_order("Done."), options=options)[1][0].body["max_tokens"] == most


@pytest.mark.slow
def test_budgets_for_a_trial_and_for_a_job_across_resumes(tmp_path):
    write_task(tmp_path / "task")
    with ModelServer(in_order(replace(SOLVE, input_tokens=1_000_000, output_tokens=0))) as server:
        command = [
            "run",
            "task",
            "-m",
            "openai/local",
            "--base-url",
            server.base_url("openai"),
            "--max-cost",
            4,
        ]
        assert "--price" in runner(*command, cwd=tmp_path, expect=2).stderr
        command += ["--price", "1,1", "--max-trial-cost", 3, "-k", 3, "-n", 1, "--job-name", "job"]
        first = runner(*command, cwd=tmp_path, expect=1)
        assert "ran out of money" in first.stdout and "$4 of its $4" in first.stderr
        runner("resume", "jobs/job", cwd=tmp_path, expect=1)
        assert len(server.requests) == 4
        job = runner_json("resume", "jobs/job", "--max-cost", 20, cwd=tmp_path, expect=0)
    assert ([trial["score"] for trial in job["trials"]], len(server.requests)) == ([1, 1, 1], 10)


@pytest.mark.slow
def test_one_conversation_for_all_steps_with_token_ids(tmp_path):
    write_task(tmp_path / "task", two_steps())
    with ModelServer(in_order(Say("Yes.", token_ids=[5, 6], logprobs=[-0.5, -1.0]))) as server:
        job = runner_json(
            "run", "task", "-m", MODELS[1], "--resume-trajectory", cwd=tmp_path, env=server.env()
        )
    assert [text.strip() for text in server.requests[1].inputs] == ["First.", "Second."]
    metrics = trajectory(Path(job["trials"][0]["dir"], "steps/b"))["steps"][-1]["metrics"]
    assert (metrics["completion_token_ids"], metrics["logprobs"]) == ([5, 6], [-0.5, -1.0])


AGENT_FILE = {
    "agent.yaml": """\
        name: lead
        model: {provider: anthropic, name: claude-sonnet-4-6}
        instructions: You lead.
        tools: [{name: meaning, type: function, file: meaning_tool.py}]
        claude:
          agents:
            scribe: {description: Writes files., prompt: You write.}
        """,
    "meaning_tool.py": "def meaning() -> int:\n    return 42\n",
}


@pytest.mark.slow
def test_an_agent_file_brings_its_instructions_tools_and_subagents(tmp_path):
    def script(asked):
        if "You write." in asked.system:
            return Say("Written.") if asked.results else bash(f"echo {asked.inputs[0]} > answer.txt")
        if len(asked.results) == 1:
            return Say(calls=[("Agent", {"subagent_type": "scribe", "prompt": asked.results[0]})])
        return Say("Done.") if asked.results else Say(calls=[("meaning", {})])

    write_task(write_files(tmp_path, AGENT_FILE) / "task")
    with ModelServer(script) as server:
        done = runner("run", "task", "-a", "agent.yaml", "--json", cwd=tmp_path, env=server.env(), expect=0)
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["score"] == 1 and "(meaning) run on this machine" in done.stderr
    assert server.requests[0].tools == ["meaning", "bash", "read_file", "write_file", "Agent"]
    saved = trajectory(trial["dir"])
    assert [child["agent"]["name"] for child in saved["subagent_trajectories"]] == ["scribe"]
    assert saved["final_metrics"]["total_completion_tokens"] == 5 * len(server.requests)
    write_files(tmp_path, {"meaning_tool.py": "def meaning() -> int:\n    return 43\n"})
    assert "has changed" in runner("resume", Path(trial["dir"]).parent, env=server.env(), expect=2).stderr


@pytest.mark.slow
def test_an_agent_files_broken_tool_and_unused_limits_are_reported(tmp_path):
    files = {**AGENT_FILE, "meaning_tool.py": "def meaning(): raise KeyError('DATABASE_URL')"}
    files["agent.yaml"] = files["agent.yaml"].replace("claude:\n", "claude:\n          max_budget_usd: 1\n")
    write_task(write_files(tmp_path, files) / "task")
    with ModelServer(in_order(Say(calls=[("meaning", {})]), "I give up.")) as server:
        done = runner("run", "task", "-a", "agent.yaml", cwd=tmp_path, env=server.env())
    assert "uses these keys of claude: max_budget_usd." in done.stderr
    assert "tool meaning raised KeyError: 'DATABASE_URL'" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("model", "cause"), [("gpt-4o", "provider/model"), ("openai/gpt-4o", "OPENAI_API_KEY")]
)
def test_what_cannot_work_is_refused_before_a_job_is_made(tmp_path, model, cause):
    write_task(tmp_path / "task")
    assert cause in runner("run", "task", "-m", model, cwd=tmp_path, expect=2).stderr
    assert not (tmp_path / "jobs").exists()
