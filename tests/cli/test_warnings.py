import subprocess
import sys


def test_a_librarys_warning_is_one_line():
    code = (
        "import warnings; from runner.cli import main;"
        "main.app = lambda **_: warnings.warn('Dropped:\\n  top_k \\x1b[2J'); main.main()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr == "warning: Dropped: top_k \\x1b[2J\n"
