import re

import pytest

from tests.support.bundles import write_task
from tests.support.cli import runner


@pytest.mark.usefixtures("native")
def test_a_run_of_the_oracle_loads_no_code_for_models(tmp_path):
    done = runner("run", write_task(tmp_path / "task"), cwd=tmp_path, env={"PYTHONVERBOSE": "1"}, expect=0)
    loaded = set(re.findall(r"import 'runner\.((?:agents\.|conversation)[\w.]*)", done.stderr))
    assert loaded == {"agents.choose", "agents.protocol", "agents.scripts", "agents.spec"}
