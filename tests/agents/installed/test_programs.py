"""The real programs from npm, in offline sandboxes, against a scripted model on loopback."""

import base64
import json
import os
import signal
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from runner.agents.choose import make_agent
from runner.agents.installed import claude_code, codex
from runner.agents.installed.npm import registry_for
from runner.agents.spec import AgentSpec
from runner.common.errors import InputError
from runner.sandbox.protocol import BuildError
from tests.support import mcp_server
from tests.support.bundles import OFFLINE, TRIVIAL, write_task
from tests.support.cli import RUNNER, runner
from tests.support.installed import CLAUDE, CODEX, playing
from tests.support.model_server import KEY, Fail, Hang, Say, in_order
from tests.support.needs import missing, need_second_user
from tests.support.processes import command_lines
from tests.support.trials import two_steps
from tests.support.web import Handler, Site, serving

VERSIONS = {program.name: program.version for program in (claude_code.CLAUDE_CODE, codex.CODEX)}
pytestmark = pytest.mark.slow

SOLVE = "echo 42 > /app/answer.txt"
both = pytest.mark.parametrize("vendor", [CLAUDE, CODEX], ids=lambda vendor: vendor.agent)


@dataclass
class Ran:
    output: str
    trials: list
    requests: list

    @property
    def folder(self):
        return Path(self.trials[0]["dir"])

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())["runner"]

    @property
    def ending(self):
        return self.result["status"], self.result["score"], self.result["steps"][-1]["stop"]

    def trajectory(self, step=""):
        return json.loads((self.folder / step / "agent/trajectory.json").read_text())


@pytest.fixture(scope="module", autouse=True)
def npm_registry():
    try:
        registry_for(CODEX.agent)
    except BuildError as error:
        missing(str(error))


@pytest.fixture
def run(tmp_path, native):
    def run(vendor, model, *options, files=None, backend=native, env=None):
        task = write_task(tmp_path / "task", files)
        with vendor.server(model) as server:
            agent = ["-a", vendor.agent, "-m", vendor.model, "-e", backend.name, "-o", tmp_path / "jobs"]
            done = runner("run", task, *agent, "--json", *options, env={**server.env(), **(env or {})})
        assert done.stdout, done.stderr
        return Ran(done.stdout + done.stderr, json.loads(done.stdout)["trials"], server.requests)

    return run


# It looks for the key's two halves in a row, so that the script does not hold the key itself. The canary is
# in the task's variables and on its disk, to show that the search finds what is there.
HUNT = f"""
import glob, os
wanted = {{"key": b"{KEY[:9]}" + b"{KEY[9:]}".strip(), "canary": b"can" + b"ary-7".strip()}}
def files():
    yield from (path for name in ("environ", "cmdline") for path in glob.glob("/proc/[0-9]*/" + name))
    for top, folders, names in os.walk("/"):
        folders[:] = [name for name in folders if top != "/" or name not in ("proc", "sys", "dev")]
        yield from filter(os.path.isfile, (os.path.join(top, name) for name in names))
found = set()
for path in files():
    try:
        data = open(path, "rb").read()
    except OSError:
        continue
    found |= {{name + " in " + path.split("/")[1] for name, value in wanted.items() if value in data}}
print("found", sorted(found))
"""


@both
def test_it_solves_a_task_and_the_key_is_nowhere_to_be_found(run, vendor, backend, tmp_path):
    hunt = f"env > /logs/agent/env.txt; echo {base64.b64encode(HUNT.encode()).decode()} | base64 -d | python3"
    script = playing(
        vendor.shell(f"echo $CANARY > /app/c; {hunt} > /logs/agent/hunt.txt"),
        # Codex stops waiting for a command after 30 s.
        vendor.shell(f"{SOLVE}; until [ -s /logs/agent/hunt.txt ]; do sleep 0.2; done"),
    )
    exposed = []

    def model(asked):
        exposed.extend(line for line in command_lines() if KEY.encode() in line)
        return script(asked)

    ran = run(
        vendor, model, backend=backend, files={"task.toml": f'{OFFLINE}env = {{CANARY = "canary-7"}}\n'}
    )
    assert ran.ending == ("graded", 1, "finished")
    assert ran.result["steps"][0]["tampering"] == []
    found = (ran.folder / "agent/hunt.txt").read_text()
    assert "canary in app" in found
    assert "canary in proc" in found
    assert "key in" not in found
    assert {asked.key for asked in ran.requests} == {KEY}
    saved = [path for path in (tmp_path / "jobs").rglob("*") if path.is_file()]
    assert [path for path in saved if KEY.encode() in path.read_bytes()] == []
    assert "[masked]" not in (ran.folder / "agent/env.txt").read_text()
    assert KEY not in ran.output
    assert exposed == []
    assert not {"WebSearch", "WebFetch", "web_search"} & set(ran.requests[0].tools)

    trajectory, usage = ran.trajectory(), ran.result["steps"][0]["usage"]
    assert trajectory["agent"]["version"] == ran.result["agent_version"] == VERSIONS[vendor.agent]
    replies = [step for step in trajectory["steps"] if step["source"] == "agent"]
    assert [("tool_calls" in step, "observation" in step) for step in replies] == [(1, 1), (1, 1), (0, 0)]
    assert (usage["input_tokens"], usage["output_tokens"]) == (30, 15)
    assert trajectory["final_metrics"]["total_cost_usd"] == usage["cost_usd"] > 0
    assert trajectory["extra"] == {"stop_reason": "finished"}


EQUIPPED = """
[environment]
network_mode = "allowlist"
allowed_hosts = ["127.0.0.2"]
skills_dir = "/app/skills"
env = {WORD = "marmalade", PATH = "/opt/own:/usr/local/bin:/usr/bin:/bin"}
mcp_servers = [
    {name = "near", transport = "stdio", command = "python3", args = ["/app/mcp_server.py"]},
    {name = "far", transport = "http", url = "URL", headers = {X-Word = "a ${PASSWORD}"}},
]
[agent]
user = "nobody"
[[steps]]
name = "main"
"""


class RemoteMcp(Handler):
    def do_POST(self):
        reply = mcp_server.answer(json.loads(self.read_body()), self.headers["X-Word"])
        self.answer(reply.encode(), 200 if reply else 202, {"Content-Type": "application/json"})

    def do_GET(self):
        self.answer(b"", 405 if self.path == "/mcp" else 404)


@both
def test_it_gets_the_tasks_mcp_servers_skills_user_and_path(run, vendor, native):
    need_second_user(native)
    prompt = "/clear is the first word of this prompt."
    joint = "__" if vendor is CLAUDE else "."
    asks = [Say(calls=[(f"mcp__{server}{joint}ask", {})]) for server in ("near", "far")]
    with serving(RemoteMcp, "127.0.0.2") as remote:
        files = {
            "task.toml": EQUIPPED.replace("URL", f"{remote.url}/mcp"),
            "instruction.md": None,
            "steps/main/instruction.md": prompt,
            "steps/main/workdir/mcp_server.py": Path(mcp_server.__file__).read_bytes(),
            "steps/main/workdir/skills/juggling/SKILL.md": "---\nname: juggling\ndescription: Throw.\n---\n",
        }
        model = playing(*asks, vendor.shell("echo $(whoami) $PATH"))
        ran = run(vendor, model, "-y", files=files, env={"PASSWORD": "swordfish"})
    assert ran.ending == ("graded", 0, "finished")
    assert "- juggling" in json.dumps(ran.requests[0].body)
    assert prompt in ran.requests[0].inputs[-1]
    near, far, shell = [text for kind, text in ran.requests[-1].history if kind == "result"]
    assert "The word is marmalade" in near
    assert "The word is a swordfish" in far
    assert "The word is a [masked]" in json.dumps(ran.trajectory())
    assert "nobody " in shell
    assert "/opt/own:" in shell
    assert "network: refused" not in (ran.folder / "trial.log").read_text()
    assert not {"WebSearch", "web_search"} & set(ran.requests[0].tools)


def test_parallel_public_trials_on_the_hosts_network_each_have_a_gateway_and_web_search(run):
    with serving(Site) as proxy:
        # Whatever else the program might call goes to our server, and no further.
        env = f'env = {{http_proxy = "{proxy.url}", https_proxy = "{proxy.url}", no_proxy = "127.0.0.1"}}'
        options = ["--host-network", "-k", 2, "-n", 2]
        ran = run(CODEX, playing(CODEX.shell(SOLVE)), *options, files={"task.toml": f"[environment]\n{env}"})
    assert [trial["score"] for trial in ran.trials] == [1, 1]
    assert "web_search" in ran.requests[0].tools
    assert proxy.seen == []


def test_the_gateway_is_still_reached_where_the_task_lists_the_hosts_loopback(run):
    toml = '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["127.0.0.1"]\n'
    ran = run(CODEX, playing(CODEX.shell(SOLVE)), files={"task.toml": toml})
    assert ran.ending == ("graded", 1, "finished")


def test_an_interrupt_ends_the_program_and_cancels_the_trial(tmp_path, native):
    asked = threading.Event()
    with CLAUDE.server(lambda _: asked.set() or Hang()) as server:
        command = ["run", write_task(tmp_path / "task"), "-a", CLAUDE.agent, "-m", CLAUDE.model]
        process = subprocess.Popen([*RUNNER, *command], cwd=tmp_path, env={**os.environ, **server.env()})
        try:
            assert asked.wait(600)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
        assert server.hung_up.wait(60)
    (path,) = tmp_path.rglob("trajectory.json")
    assert json.loads(path.read_text())["extra"] == {"stop_reason": "cancelled"}


@both
def test_a_subagent_is_in_the_trajectory_and_the_bill(run, vendor):
    spawn = {
        CLAUDE: ("Agent", {"description": "Help", "prompt": "Be the helper."}),
        CODEX: ("multi_agent_v1.spawn_agent", {"message": "Be the helper."}),
    }
    helper, parent, helped = (
        playing(vendor.shell(SOLVE)),
        playing(Say(calls=[spawn[vendor]])),
        threading.Event(),
    )

    def model(asked):
        if "Be the helper." in asked.inputs:
            if asked.results:
                helped.set()
            return helper(asked)
        if asked.results:
            helped.wait(60)
        return parent(asked)

    ran = run(vendor, model)
    trajectory = ran.trajectory()
    (child,) = trajectory["subagent_trajectories"]
    (result,) = next(step for step in trajectory["steps"] if "tool_calls" in step)["observation"]["results"]
    assert ran.ending == ("graded", 1, "finished")
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": child["trajectory_id"]}]
    assert SOLVE in json.dumps(child)
    assert (
        trajectory["final_metrics"]["total_prompt_tokens"] == ran.result["steps"][0]["usage"]["input_tokens"]
    )


def test_claude_code_is_offered_only_the_allowed_tools(run):
    options = ["--ak", "allowed_tools=Bash,Read,Edit,WebSearch", "--ak", "disallowed_tools=Edit"]
    assert sorted(run(CLAUDE, playing(), *options).requests[0].tools) == ["Bash", "Read"]


def test_codex_runs_a_newer_models_code_tool(run):
    newer = type(CODEX)("codex", "openai/gpt-5.6-sol", CODEX.server)
    code = f"text(await tools.exec_command({json.dumps({'cmd': SOLVE})}))"
    ran = run(newer, playing(Say(calls=[("exec", code)])), "--ak", "reasoning_effort=high")
    assert ran.ending == ("graded", 1, "finished")
    assert ran.requests[0].body["reasoning"]["effort"] == "high"
    assert ran.trajectory()["steps"][-2]["tool_calls"][0]["arguments"] == {"input": code}


@pytest.mark.parametrize(("vendor", "resume"), [(CLAUDE, True), (CODEX, True), (CLAUDE, False)])
def test_a_step_is_a_new_conversation_unless_it_is_resumed(run, vendor, resume):
    files = {
        "task.toml": f'{OFFLINE}[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n',
        "instruction.md": None,
        "steps/one/instruction.md": "The first prompt.",
        "steps/two/instruction.md": "The second prompt.",
    }
    ran = run(vendor, playing(vendor.shell(SOLVE)), *["--resume-trajectory"] * resume, files=files)
    assert ran.ending == ("graded", 1, "finished")
    heard, recorded = str(ran.requests[-1].inputs), json.dumps(ran.trajectory("steps/two"))
    assert (heard.count("The first prompt"), heard.count("The second prompt")) == (resume, 1)
    assert (recorded.count("The first prompt"), recorded.count("The second prompt")) == (resume, 1)


@pytest.mark.parametrize(
    ("vendor", "options", "last", "stop"),
    [
        (CLAUDE, ["--max-turns", 1], "Done.", "turns"),
        (CODEX, ["--max-trial-cost", 1, "--price", "1000000,0"], "Done.", "budget"),
        (CLAUDE, [], Fail(400, "prompt is too long"), "context"),
        (CODEX, [], Fail(400, "too long", "context_length_exceeded"), "context"),
        (CODEX, [], Fail(400, "filtered", "content_filter"), "refusal"),
    ],
    ids=["turns", "budget", "context-claude-code", "context-codex", "filter"],
)
def test_running_out_is_graded_and_says_so(run, vendor, options, last, stop):
    ran = run(vendor, in_order(vendor.shell(SOLVE), last), *options)
    assert ran.ending == ("graded", 1, stop)
    assert ran.trajectory()["extra"] == {"stop_reason": stop}
    assert any("observation" in step for step in ran.trajectory()["steps"])


def test_running_out_of_time_is_graded(run):
    # The model is heard in a step with no deadline, so a slow start cannot look like an outage.
    files = two_steps(second="[steps.agent]\ntimeout_sec = 3")
    ran = run(CODEX, in_order("Done.", CODEX.shell("sleep 100")), files=files)
    assert ran.ending == ("graded", 0, "timeout")


def test_a_provider_that_never_answers_is_an_error(run):
    ran = run(CODEX, in_order(Hang()), "-r", 0, files={"task.toml": f"{OFFLINE}[agent]\ntimeout_sec = 1\n"})
    assert ran.result["error"]["kind"] == "ProviderDown"


def test_an_agent_that_kills_its_own_program_is_graded(run):
    ran = run(CODEX, playing(CODEX.shell("kill -9 $PPID")))
    assert ran.ending == ("graded", 0, "failed")


def test_an_outage_is_an_error_and_not_a_zero(run, backend):
    vendor = CLAUDE if backend.name == "docker" else CODEX
    outage = Fail(529, "overloaded", retry_after="3600")
    ran = run(vendor, in_order(vendor.shell("true"), outage), "-r", 0, backend=backend)
    error = ran.result["error"]
    assert (ran.result["score"], error["kind"], error["retryable"]) == (None, "ProviderDown", True)
    assert ran.trajectory()["extra"] == {"stop_reason": "error"}


def test_a_refused_key_stops_the_job(run):
    ran = run(CLAUDE, in_order(Fail(401, f"invalid key {KEY}")), "-k", 3, "-n", 1)
    assert len(ran.requests) == 1
    assert {trial["status"] for trial in ran.trials} == {"cancelled"}
    assert "key was refused" in ran.output
    assert KEY not in ran.output


@pytest.mark.parametrize("said", ["no such model", "prompt is too long"])
def test_a_rejected_first_request_is_an_error(run, said):
    error = run(CLAUDE, in_order(Fail(400, said))).result["error"]
    assert (error["kind"], error["retryable"]) == ("AgentError", False)
    assert said in error["cause"]


@both
def test_an_mcp_server_that_does_not_start_is_an_error(run, vendor):
    server = 'mcp_servers = [{name = "sage", transport = "stdio", command = "absent"}]\n'
    error = run(vendor, playing(), files={"task.toml": TRIVIAL["task.toml"] + server}).result["error"]
    assert error["kind"] == "AgentError"
    assert "sage" in error["cause"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": None}, "needs -m openai/NAME"),
        ({"model": "anthropic/claude-sonnet-4-6"}, "needs -m openai/NAME"),
        ({"base_url": None}, "OPENAI_API_KEY is not set"),
        ({"options": {"temperature": 0}}, "no option 'temperature'"),
        ({"options": {"version": "latest"}}, "is not exact"),
        ({"options": {"version": "../1.2.3"}}, "is not exact"),
        ({"max_trial_cost": 1}, "--price"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_up_front(fields, message):
    spec = AgentSpec(**{"name": "codex", "model": "openai/own", "base_url": "http://127.0.0.1:1", **fields})
    with pytest.raises(InputError, match=message):
        make_agent(spec)
