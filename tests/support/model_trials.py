"""One trial in process: of the built-in loop against a scripted model, or of a user's class."""

import json
import tempfile
from pathlib import Path

from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.environment.host import Host
from runner.environment.settings import TrialSettings
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec
from tests.support.model_server import ModelServer, Say


def bash(command):
    return Say(calls=[("bash", {"command": command})])


def run_model(backend, task, script, verifier_mode=None, **spec):
    """The trial's result, and the requests that the model got."""
    with ModelServer(script) as server:
        agent = AgentSpec(name="model", model="openai/gpt-4o", base_url=server.base_url("openai"), **spec)
        return _run(backend, task, agent, verifier_mode=verifier_mode), server.requests


def run_class(backend, task, instance):
    return _run(backend, task, AgentSpec(name=f"mine:{type(instance).__name__}", instance=instance))


def _run(backend, task, agent, **settings):
    folder = Path(tempfile.mkdtemp(dir=task.parent))
    result = run_trial(
        Host(backend), TrialSpec(load_task(task), agent, TrialSettings(**settings), None), folder
    )
    result.dir = folder
    return result


def trajectory_of(trial):
    return json.loads((trial.dir / "agent/trajectory.json").read_text())
