import os
import sys
from unittest import mock

import pytest
import yaml

from runner.agents.agent_file.validation import ConfigError
from runner.conversations import suite_run
from runner.conversations.suite import load_suite
from tests.support.model_server import ModelServer, in_order

AGENT = {
    "name": "Demo agent",
    "model": {"provider": "ollama", "name": "m"},
    "instructions": "Be brief.",
    "test_cases": [{"input": "hi"}],
}


class Project:
    """An agent folder. Keyword arguments replace top-level keys of `agent.yaml`."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "agent.yaml"

    def file(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def load(self, raw="", flags=None, script=None, **keys):
        kept = {key: value for key, value in {**AGENT, **keys}.items() if value is not None}
        self.file("agent.yaml", yaml.safe_dump(kept, sort_keys=False) + raw)
        return load_suite(self.path, flags, script)

    def refusal(self, raw="", **keys):
        with pytest.raises(ConfigError) as caught:
            self.load(raw, **keys)
        return str(caught.value)

    def run(self, *replies, **keys):
        with ModelServer(replies[0] if callable(replies[0]) else in_order(*replies)) as self.server:
            os.environ.update(self.server.env())
            return suite_run.run_suite(self.load(**keys))

    def turns(self, turns, *replies, **keys):
        return self.run(*replies, test_cases=[{"name": "c", "turns": turns}], **keys).results[0].turns


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(suite_run, "BACKOFF", (0, 0))
    with mock.patch.dict(os.environ):
        yield Project(tmp_path / "agent")
