import re
import subprocess
import sys

import pytest

from tests.support.bundles import write_task
from tests.support.cli import RUNNER


@pytest.mark.usefixtures("native")
def test_a_run_of_the_oracle_loads_no_code_for_models(tmp_path):
    command = [sys.executable, "-v", *RUNNER[1:], "run", write_task(tmp_path / "task")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"import 'runner\.((?:agents\.|conversation)[\w.]*)", done.stderr))
    assert loaded == {"agents.choose", "agents.protocol", "agents.scripts", "agents.spec"}
