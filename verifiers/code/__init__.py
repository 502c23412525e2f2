"""A kit for tests of an agent's code. `docs/reference/code-tasks.md` describes it.

It needs only the standard library of Python 3.9 or later, on Linux.
"""

from .modules import load
from .process import CodeFailed, run, shared_folder

__all__ = ["CodeFailed", "load", "run", "shared_folder"]
