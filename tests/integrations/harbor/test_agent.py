"""Harbor's agents in our trials."""

import json
import tempfile
from pathlib import Path

import pytest

from runner.agents.choose import make_agent
from runner.agents.installed.claude_code import CLAUDE_CODE
from runner.agents.installed.layer import with_program
from runner.agents.installed.program import PROGRAM_DIR
from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.common.errors import InputError
from runner.environment.host import Host
from runner.environment.settings import TrialSettings
from runner.sandbox.protocol import ImageSource
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec
from tests.support.bundles import BASE, OFFLINE, write_task
from tests.support.cli import runner_json
from tests.support.installed import CLAUDE, playing
from tests.support.model_server import KEY, Fail, ModelServer
from tests.support.model_trials import trajectory_of
from tests.support.trials import check

pytest.importorskip("harbor.agents")
SCRIPTED = "tests.integrations.harbor.agents:Scripted"
SOLVE = "echo 42 > answer.txt"
# The relay refuses this address in every phase, and its reason tells which rule is in force.
ASK_RELAY = (
    r"exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; "
    r"printf 'CONNECT localhost:1 HTTP/1.1\r\nHost: x\r\n\r\n' >&3; "
    "timeout 2 cat <&3"
)
TERMINUS = {
    "name": "harbor:terminus-2",
    "model": "openai/gpt-4o",
    "options": {"record_terminal_session": False},
}


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def run(backend, task, progress=lambda line: None, settings=None, **spec):
    folder = Path(tempfile.mkdtemp(dir=task.parent))
    trial = TrialSpec(load_task(task), AgentSpec(**spec), TrialSettings(**settings or {}), None)
    result = run_trial(Host(backend, progress), trial, folder)
    result.dir = folder
    return result


def scripted(backend, task, spec=None, **options):
    return run(backend, task, name=SCRIPTED, options=options, **spec or {})


def saved(trial):
    return b"".join(file.read_bytes() for file in trial.dir.rglob("*") if file.is_file()).decode(
        errors="replace"
    )


def typing(keys):
    """A model for terminus-2, which types the keys and then says that it is done."""

    def model(asked):
        first = len(asked.inputs) == 1
        commands = [{"keystrokes": f"{keys}\n", "duration": 1}] if first else []
        done = not first and "FINISHED-2" in "".join(asked.inputs)
        wait = [] if first or done else [{"keystrokes": "", "duration": 0.5}]
        return json.dumps({"analysis": "a", "plan": "p", "commands": commands or wait, "task_complete": done})

    return model


def test_terminus_solves_a_task_and_is_installed_once(backend, tmp_path):
    task, said = write_task(tmp_path / "task"), []
    with ModelServer(typing(f"{SOLVE}; env > /logs/artifacts/env; echo FINISHED-$((1+1))")) as server:
        first, second = (
            run(backend, task, said.append, **TERMINUS, base_url=server.base_url("openai")) for _ in "12"
        )
    assert (first.score, second.score) == (1, 1), (first.error, second.error)
    assert said.count("Installing harbor:terminus-2") <= 1
    assert "apt-get" not in (second.dir / "agent/setup.txt").read_text()
    assert {asked.key for asked in server.requests} == {KEY}
    usages = [trial.steps[0].usage for trial in (first, second)]
    assert sum(usage.output_tokens for usage in usages) == 5 * len(server.requests)
    assert usages[0].cost_usd > 0
    assert trajectory_of(first)["agent"]["name"] == "terminus-2"
    assert "OPENAI_API_KEY=runner-gateway-" in saved(first)
    assert KEY not in saved(first) and "[masked]" not in saved(first)
    assert not first.steps[0].tampering


@pytest.mark.parametrize(
    ("limit", "stop"), [({"max_turns": 2}, "turns"), ({"max_trial_cost": 0.02, "price": (1000, 0)}, "budget")]
)
def test_a_limit_stops_terminus(native, tmp_path, limit, stop):
    with ModelServer(typing(SOLVE)) as server:
        trial = run(
            native, write_task(tmp_path / "task"), **TERMINUS, base_url=server.base_url("openai"), **limit
        )
    assert (trial.steps[0].stop, trial.score, len(server.requests)) == (stop, 1, 2), trial.error


def test_the_gateway_works_on_the_hosts_network(native, tmp_path):
    task, settings = write_task(tmp_path / "task", {"task.toml": ""}), {"host_network": True}
    with ModelServer(typing(f"{SOLVE}; echo FINISHED-$((1+1))")) as server:
        trial = run(native, task, settings=settings, **TERMINUS, base_url=server.base_url("openai"))
    assert trial.score == 1, trial.error


def test_an_outage_is_an_error(native, tmp_path):
    with ModelServer(lambda asked: Fail(503, retry_after="3600")) as server:
        trial = run(native, write_task(tmp_path / "task"), **TERMINUS, base_url=server.base_url("openai"))
    assert (trial.score, trial.error.kind, trial.error.retryable) == (None, "ProviderDown", True)


def test_terminus_gets_a_new_terminal_in_a_new_container(native, tmp_path):
    files = {
        "task.toml": f'artifacts = ["/app/answer.txt"]\n{OFFLINE}[verifier]\nenvironment_mode = "separate"\n'
        '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n',
        "instruction.md": None,
        "steps/a/instruction.md": "First.",
        "steps/b/instruction.md": "Second.",
        "steps/b/tests/test.sh": check("test $(wc -l < /app/answer.txt) = 2"),
    }
    with ModelServer(typing("echo 42 >> answer.txt; echo FINISHED-$((1+1))")) as server:
        trial = run(
            native, write_task(tmp_path / "task", files), **TERMINUS, base_url=server.base_url("openai")
        )
    assert [step.reward for step in trial.steps] == [1, 1], trial.error


@pytest.mark.slow
def test_an_installed_agent_solves_a_task_with_a_placeholder(backend, tmp_path):
    base = backend.build(ImageSource(reference=BASE), lambda line: None)
    image = with_program(backend, base, CLAUDE_CODE, CLAUDE_CODE.version, lambda line: None)
    dockerfile = f"FROM {image.id}\nRUN ln -s {PROGRAM_DIR}/claude /usr/local/bin\nWORKDIR /app\n"
    task = write_task(tmp_path / "task", {"environment/Dockerfile": dockerfile})
    with ModelServer(playing(CLAUDE.shell(f"{SOLVE}; env > /logs/artifacts/env"))) as server:
        trial = run(backend, task, name="harbor:claude-code", model=CLAUDE.model, base_url=server.url)
    assert (trial.score, trial.agent_version) == (1, CLAUDE_CODE.version), trial.error
    assert {asked.key for asked in server.requests} == {KEY}
    assert trial.steps[0].usage.output_tokens == 5 * len(server.requests)
    assert trajectory_of(trial)["agent"]["name"] == "claude-code"
    assert (trial.dir / "agent/reply.txt").read_text() == "Done."
    assert KEY not in saved(trial) and "[masked]" not in saved(trial)


def test_a_class_runs_unchanged_and_its_job_can_be_regraded(native, tmp_path):
    options = ["--ak", "then=copy_files", "--ak", "prepare=touch /opt/tool", "--ak", 'work=["true"]']
    job = runner_json("run", write_task(tmp_path / "task"), "-a", SCRIPTED, *options, "-o", tmp_path)
    (trial,) = job["trials"]
    assert trial["score"] == 1, trial
    stored = json.loads(Path(trial["dir"], "result.json").read_text())
    assert stored["agent_info"]["version"] == "7.1"
    assert (stored["agent_result"]["n_input_tokens"], stored["agent_result"]["cost_usd"]) == (100, 0.25)
    assert runner_json("regrade", job["dir"])["trials"][0]["score"] == 1


def test_only_the_set_up_has_the_network_and_it_is_not_the_agents_work(native, tmp_path):
    prepare = f"({ASK_RELAY}) > /logs/artifacts/set-up; echo pass > /app/conftest.py"
    work = [f"({ASK_RELAY}) > /logs/artifacts/work", SOLVE]
    trial = scripted(native, write_task(tmp_path / "task"), prepare=prepare, work=work)
    said = {file.name: file.read_text() for file in (trial.dir / "artifacts/logs/artifacts").iterdir()}
    assert "is local to the machine" in said["set-up"]
    assert "no network in this phase" in said["work"]
    assert (trial.score, trial.steps[0].tampering) == (1, [])


def test_a_failed_set_up_is_an_error(native, tmp_path):
    trial = scripted(native, write_task(tmp_path / "task"), prepare="echo no mirror; false", work=[SOLVE])
    assert (trial.score, trial.error.kind, trial.error.phase) == (None, "AgentSetupError", "setup")
    assert "no mirror" in trial.error.cause


def test_a_crash_is_graded_only_after_some_work(native, tmp_path):
    task = write_task(tmp_path / "task")
    late, early = scripted(native, task, work=[SOLVE], then="crash"), scripted(native, task, then="crash")
    assert (late.score, late.steps[0].stop) == (1, "failed")
    assert (early.score, early.error.kind) == (None, "AgentError")


@pytest.mark.parametrize("options", [{"work": [f"sleep 5; {SOLVE}"]}, {"then": "ignore_the_deadline"}])
def test_nothing_runs_after_the_deadline(native, tmp_path, options):
    task = write_task(tmp_path / "task", {"task.toml": f"{OFFLINE}[agent]\ntimeout_sec = 0.5\n"})
    trial = scripted(native, task, **options)
    assert (trial.score, trial.steps[0].stop) == (0, "timeout"), trial.error


def test_a_reported_cost_counts_against_the_budget(native, tmp_path):
    trial = scripted(native, write_task(tmp_path / "task"), {"max_trial_cost": 0.5}, work=["true", SOLVE])
    assert (trial.score, trial.steps[0].stop, trial.steps[0].usage.cost_usd) == (0, "budget", 0.5)


def test_the_real_key_enters_only_with_consent_and_is_masked(native, tmp_path):
    task, options = write_task(tmp_path / "task"), {"work": [SOLVE], "then": "pass_the_key"}
    refused = scripted(native, task, **options)
    assert refused.score is None and "OPENAI_API_KEY" in refused.error.cause
    agreed = scripted(native, task, {"allow_key_in_sandbox": True}, **options)
    assert agreed.score == 1
    assert (agreed.dir / "artifacts/logs/artifacts/k").read_text() == "[masked]\n"
    assert KEY not in saved(agreed) + saved(refused)


@pytest.mark.parametrize(
    ("ending", "score", "error"),
    [
        ("echo 3 > /logs/agent/tokens", 1, None),
        ("echo 3 > /logs/agent/tokens; exit 1", 1, None),
        ("echo 3 > /logs/agent/tokens; echo API Error: Overloaded; exit 1", None, "ProviderDown"),
        ("exit 1", None, "AgentError"),
    ],
)
def test_a_program_with_the_real_key_is_judged_by_its_own_report(native, tmp_path, ending, score, error):
    files = {"task.toml": "", "instruction.md": f"{SOLVE}; echo $KEY; {ending}"}
    name, task = SCRIPTED.replace("Scripted", "Program"), write_task(tmp_path / "task", files)
    trial = run(native, task, name=name, model="openai/x", price=(0, 1e6), allow_key_in_sandbox=True)
    assert (trial.score, trial.error and trial.error.kind) == (score, error), trial.error
    assert "tokens" not in ending or trial.steps[0].usage.cost_usd == 3
    assert "[masked]" in saved(trial) and KEY not in saved(trial) + trial.model_dump_json()


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"name": "harbor:terminus"}, "It has: .*terminus-2"),
        ({"name": "harbor:oracle"}, "Use -a oracle"),
        ({**TERMINUS, "options": {"colour": 1}}, "Unknown option 'colour'"),
        ({**TERMINUS, "resume_trajectory": True}, "cannot resume"),
        ({"name": "harbor:gemini-cli", "model": "google/gemini-3-pro"}, "--allow-key-in-sandbox"),
        (
            {"name": "harbor:gemini-cli", "model": "google/gemini-3-pro", "allow_key_in_sandbox": True},
            "no network",
        ),
        ({"name": SCRIPTED, "max_turns": 3}, "--max-turns cannot hold"),
    ],
)
def test_what_cannot_work_is_refused_before_the_job(tmp_path, spec, said):
    with pytest.raises(InputError, match=said):
        make_agent(AgentSpec(**spec)).check(load_task(write_task(tmp_path)))
