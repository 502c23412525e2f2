"""A whole trial with a real model on llama.cpp's server, through three APIs. Usage: run.py MODEL.gguf"""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

import runner
from tests.support.bundles import write_task

PROMPT = "Call the bash tool with this command: echo 42 > answer.txt"
# So small a model calls a tool only when the server makes it.
OPTIONS = {
    "openai": {"tool_choice": "required", "seed": 0},
    "openai-responses": {"tool_choice": "required"},
    "anthropic": {"tool_choice": {"type": "any"}},
}


@contextmanager
def llama_server(model, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    template = Path(__file__).with_name("template.jinja")
    argv = ["llama-server", "-m", model, "--port", str(port), "-c", "2048", "-np", "1", "--jinja"]
    with log.open("w") as output:
        server = subprocess.Popen([*argv, "--chat-template-file", template], stdout=output, stderr=output)
    try:
        url = f"http://127.0.0.1:{port}"
        while not _is_ready(url):
            if server.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.5)
        yield f"{url}/v1"
    finally:
        server.terminate()
        server.wait()


def _is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


def attempt(folder, provider, url):
    """Print what the model did. Return whether a call of its own was run, answered and graded."""
    options = {"max_tokens": 60, "temperature": 0, **OPTIONS[provider]}
    jobs = folder / provider
    job = runner.run(
        folder / "task", models=f"{provider}/smol", base_url=url, options=options, max_turns=2, jobs_dir=jobs
    )
    trial = job.trials[0]
    steps = [step for path in jobs.rglob("trajectory.json") for step in json.loads(path.read_text())["steps"]]
    calls = [(call["function_name"], call["arguments"]) for s in steps for call in s.get("tool_calls") or ()]
    print(f"{provider}: score {trial.score}, calls {calls}", trial.error or "")
    return bool(calls) and trial.score is not None


def main(model):
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on the PATH. Install llama.cpp, for example from conda-forge.")
    with tempfile.TemporaryDirectory() as name, llama_server(model, Path(name, "server.log")) as url:
        write_task(Path(name, "task"), {"instruction.md": PROMPT})
        worked = [attempt(Path(name), provider, url) for provider in OPTIONS]
    sys.exit(0 if all(worked) else "Some trial had no tool call, or was not graded.")


if __name__ == "__main__":
    main(sys.argv[1])
