import importlib.util
import os
import shutil

import pytest


def missing(reason):
    """Skip a test that needs something this machine lacks. In CI, nothing may be lacking."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_second_user(backend):
    if not backend.abilities.second_user:
        missing("Sandboxes here have only root. `runner doctor` says how to get more users.")


def need_claude_sdk():
    if importlib.util.find_spec("claude_agent_sdk") is None:
        missing("the `claude` extra is not installed")


def need_extra(extra, module):
    try:
        importlib.import_module(module)
    except ImportError:
        missing(f"the `{extra}` extra is not installed")


def need_program(name):
    if not shutil.which(name):
        missing(f"{name} is not installed.")
