"""The kinds of task that `runner new` writes. Each is a folder here, and a line in `TEMPLATES`.

Every `PATH.j2` in the folder becomes `PATH` in the bundle, filled in with `slug` (the task's name) and
`dockerfile` (the usual one's text). Only `answer` differs: its files are laid out to fit a record.
`table` has no line, since `--table` chooses it.
"""

DEFAULT_TEMPLATE = "answer"
# Each name, and what the agent does in such a task.
TEMPLATES = {
    "answer": "writes files that a script checks",
    "code": "fixes a bug in a repository, and hidden tests check it",
    "judge": "writes a text, and a model judges it",
}
