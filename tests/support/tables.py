"""A small table task."""

from runner.authoring.new import new_table_task

CASES = """\
id,question,answer,topic
france,What is the capital of France?,Paris,geography
cube,"What is 10 cubed, in digits?",1000,arithmetic
a/b,Who wrote {{ answer }} and $(id)?,Émile Zola,books
"""


def write_table_task(folder, cases=CASES, name="quiz.csv", **columns):
    source = folder.parent / f"{folder.name}-{name}"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_bytes(cases if isinstance(cases, bytes) else cases.encode())
    new_table_task(folder, source, **columns)
    return folder
