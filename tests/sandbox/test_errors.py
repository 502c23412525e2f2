"""`runner.sandbox` could serve another tool, so its messages know nothing of this one's commands."""

import ast
import re
from pathlib import Path

import runner.sandbox

OURS = re.compile(
    r"-e (docker|native)|runner (run|image|clean|doctor)|--replace-image|--allow-privileged"
    r"|build_timeout_sec|in task\.toml"
)


def test_no_text_names_our_flags_commands_or_task_keys():
    texts = [
        (path.name, node.value)
        for path in Path(runner.sandbox.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert texts
    assert [(name, text) for name, text in texts if OURS.search(text)] == []
