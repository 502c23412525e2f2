import importlib.util
import sys

import pytest

from runner.agents.choose import make_agent
from runner.agents.spec import AgentSpec
from runner.common.errors import InputError


@pytest.mark.skipif(importlib.util.find_spec("harbor") is not None, reason="Harbor is installed")
@pytest.mark.parametrize("name", ["harbor:terminus-2", "written_for_harbor:Mine"])
def test_an_agent_of_harbors_says_what_to_install(tmp_path, monkeypatch, name):
    (tmp_path / "written_for_harbor.py").write_text("from harbor.agents.base import BaseAgent\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"pip install '.*\[harbor\]'") as raised:
        make_agent(AgentSpec(name=name))
    assert ("Python 3.12" in str(raised.value)) == (sys.version_info < (3, 12))
