"""Two bundles that spend their time as published ones do."""

import subprocess
import sys
from pathlib import Path

from tests.support.bundles import DOCKERFILE
from tests.support.model_server import Asked, Say

PYTEST = "pytest==8.4.1"
HARBOR_LOOP = Path(__file__).parents[1] / "tests" / "harbor" / "scripted_loop.py"
GRADE = "then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
RUN_PYTEST = f"if pytest /tests/test_answer.py >&2; {GRADE}"

INSTALLS = {
    "tests/test.sh": f"#!/bin/bash\npip install {PYTEST}\n{RUN_PYTEST}",
    "tests/test_answer.py": 'def test_answer():\n    assert open("/app/answer.txt").read() == "42\\n"\n',
}

_TESTS = """\
    import unittest

    from stats import median


    class Median(unittest.TestCase):
        def test_unsorted(self):
            self.assertEqual(median({}), {})
    """
_FIX = "sed -i 's/list(values)/sorted(values)/' stats.py"
BUG_FIX = {
    "instruction.md": "`median` in /app/stats.py is wrong for unsorted input. Fix it.\n",
    "environment/Dockerfile": f"{DOCKERFILE}COPY app .\n",
    "environment/app/stats.py": """\
        def median(values):
            ordered = list(values)
            return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
        """,
    "environment/app/test_stats.py": _TESTS.format([3, 1, 2], 2),
    "solution/solve.sh": f"#!/bin/bash\n{_FIX}\n",
    "tests/test.sh": f"#!/bin/bash\nif PYTHONPATH=/app python /tests/run.py; {GRADE}",
    "tests/run.py": _TESTS.format([9, 1, 2, 4], 3) + "\n    unittest.main()\n",
}
_COMMANDS = ("ls", "cat stats.py test_stats.py", "python -m unittest", _FIX, "python -m unittest")


def fix_the_bug(asked: Asked) -> Say:
    """A model that looks, runs the tests, edits, and runs them again, with one command in each turn."""
    turn = len(asked.results)
    return Say(calls=[("bash", {"command": _COMMANDS[turn]})]) if turn < len(_COMMANDS) else Say("Fixed.")


def with_wheels(folder: Path) -> dict[str, str | bytes]:
    """INSTALLS, with the wheels in its image. Nobody waits for a download, which understates the gain."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder), PYTEST]
    subprocess.run(command, check=True, capture_output=True)
    image = f"{DOCKERFILE}COPY wheels /wheels\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels\n"
    wheels = {f"environment/wheels/{file.name}": file.read_bytes() for file in folder.iterdir()}
    return {**INSTALLS, "environment/Dockerfile": image, **wheels}
