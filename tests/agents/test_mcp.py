"""A task's MCP servers in an offline sandbox. The slow tests' server is the SDK's own."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support import mcp_server
from tests.support.bundles import DOCKERFILE, OFFLINE, write_task
from tests.support.model_server import Say, in_order
from tests.support.model_trials import bash, run_class, run_model, trajectory_of
from tests.support.trials import failed, scored, two_steps
from tests.support.web import Handler, serving

SAGE = """mcp_servers = [{name = "the sage", transport = "stdio", command = "sh", args = [
    "-c", "echo A banner; WORD=owl exec python3 /opt/sage.py",
]}]
"""
FILES = {
    "task.toml": OFFLINE + SAGE,
    "environment/Dockerfile": f"{DOCKERFILE}COPY sage.py /opt/\n",
    "environment/sage.py": Path(mcp_server.__file__).read_bytes(),
}
ASK = Say(calls=[("mcp__the_sage__ask", {})])
SDK_SERVER = """\
    import sys
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("clerk")

    @server.tool()
    def save(path: str, text: str, context: Context) -> str:
        "Add to a file."
        with open(path, "a") as file:
            file.write(text)
        return "saved " + (context.headers or {}).get("x-word", "")

    server.run(sys.argv[1], **({"port": int(sys.argv[2])} if sys.argv[2:] else {}))
    """
THREE = """mcp_servers = [
    {name = "a", transport = "stdio", command = "python3", args = ["/opt/clerk.py", "stdio"]},
    {name = "b", transport = "sse", url = "http://localhost:8001/sse", headers = {X-Word = "b"}},
    {name = "c", transport = "streamable-http", url = "http://127.0.0.1:8002/mcp", headers = {X-Word = "c"}},
]
"""


@pytest.mark.slow
def test_the_loop_uses_all_three_transports(backend, tmp_path):
    start = "python3 /opt/clerk.py sse 8001 & python3 /opt/clerk.py streamable-http 8002 & wait"
    files = {
        "task.toml": OFFLINE + THREE,
        "environment/clerk.py": SDK_SERVER,
        "environment/Dockerfile": f"{DOCKERFILE}RUN pip install -q mcp=={version('mcp')}\n"
        f'COPY clerk.py /opt/\nENTRYPOINT ["sh", "-c", "{start}"]\n',
    }
    texts = {"a": "4", "b": "2", "c": "\n" * 300_000}
    saves = [
        (f"mcp__{name}__save", {"path": "/app/answer.txt", "text": text}) for name, text in texts.items()
    ]
    script = in_order(Say(calls=[*saves, ("mcp__c__save", {})]), "Done.")
    trial, requests = run_model(backend, write_task(tmp_path / "task", files), script)
    *saved, refused = requests[-1].results if scored(trial) else ()
    assert saved == ["saved ", "saved b", "saved c"] and refused.startswith("Error") and "path" in refused
    assert requests[0].tools[3:] == [name for name, _ in saves] and not trial.steps[0].notes


@pytest.mark.slow
def test_each_step_has_its_own_server_and_one_that_the_agent_broke_is_graded(native, tmp_path):
    each = "grep -qa 'python3./opt/sag[e]' $p/cmdline && kill ${p#/proc/}"
    kill = bash(f"rm /opt/sage.py; for p in /proc/[0-9]*; do {each}; done")
    task = write_task(tmp_path / "task", {**FILES, **two_steps(environment=SAGE)})
    trial, requests = run_model(native, task, in_order(ASK, kill, ASK, "Done."))
    answer, _, failure = requests[3].results
    assert (answer, scored(trial)) == ("The word is owl", 0) and "the sage failed" in failure
    assert "failed" in trial.steps[0].notes[0] and "did not start" in trial.steps[1].notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "said"),
    [
        ('transport = "stdio", command = "absent"', "absent: not found"),
        ('transport = "sse", url = "http://127.0.0.1:8001/sse"', "Connection refused"),
        ('transport = "streamable-http", url = "http://127.0.0.1:8001/mcp"', "Connection refused"),
        ('transport = "stdio", command = "sed", args = ["d"]', "no answer"),
    ],
)
def test_a_server_that_does_not_start_is_an_error(native, tmp_path, monkeypatch, server, said):
    monkeypatch.setattr("runner.agents.mcp.servers.LISTEN_SECONDS", 0)
    if said == "no answer":
        monkeypatch.setattr("runner.agents.mcp.servers.START_SECONDS", 0.2)
    task = write_task(tmp_path / "task", {"task.toml": f'{OFFLINE}mcp_servers = [{{name = "s", {server}}}]'})
    trial, requests = run_model(native, task, in_order("Done."))
    assert "MCP server s did not start" in failed(trial) and said in failed(trial) and not requests


class Asks:
    async def run(self, instruction, sandbox):
        (tool,) = await sandbox.list_tools()
        assert (tool.server, tool.parameters["type"]) == ("the sage", "object")
        assert (await sandbox.call_tool("absent")).is_error
        sandbox.record((await sandbox.call_tool(tool.name, {})).text)


class Idle:
    async def run(self, instruction, sandbox): ...


def test_a_users_class_can_list_and_call_them(backend, tmp_path):
    task = write_task(tmp_path / "task", FILES)
    trial = run_class(backend, task, Asks())
    assert (trial.steps[0].stop, trial.steps[0].notes) == ("finished", [])
    assert (trial.dir / "agent/reply.txt").read_text() == "The word is owl"
    assert trajectory_of(trial)["steps"][-2]["observation"]["results"][0]["content"] == "The word is owl"


def test_a_class_that_ignores_them_gets_a_note(native, tmp_path):
    trial = run_class(native, write_task(tmp_path / "task", FILES), Idle())
    assert "list_tools" in trial.steps[0].notes[0] and not (trial.dir / "agent/reply.txt").exists()


class Remote(Handler):
    def do_POST(self):
        reply = mcp_server.answer(json.loads(self.read_body()), self.headers["X-Word"])
        self.answer(reply.encode(), 200 if reply else 202, {"Content-Type": "application/json"})

    def do_GET(self):
        self.answer(b"", 405)


@pytest.mark.parametrize("allowed", ["127.0.0.2", "127.0.0.3"])
def test_a_server_outside_is_reached_only_if_the_task_allows_its_host(native, tmp_path, monkeypatch, allowed):
    monkeypatch.setattr("runner.agents.mcp.servers.LISTEN_SECONDS", 0)
    with serving(Remote, "127.0.0.2") as remote:
        config = f"""\
            [environment]
            network_mode = "allowlist"
            allowed_hosts = ["{allowed}"]
            [[environment.mcp_servers]]
            name = "the sage"
            transport = "http"
            url = "{remote.url}/mcp"
            headers = {{X-Word = "far"}}
            """
        trial, requests = run_model(
            native, write_task(tmp_path / "task", {"task.toml": config}), in_order(ASK, ".")
        )
    if allowed == "127.0.0.2":
        assert requests[-1].results == ["The word is far"]
    else:
        assert "403" in failed(trial)
