"""`runner new`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runner.authoring.templates import DEFAULT_TEMPLATE, TEMPLATES
from runner.cli.options import given, new_command, option
from runner.common.errors import InputError
from runner.common.text import printable

app = new_command()
of_table = partial(option, panel="Table")


@app.command(epilog="Example: runner new tasks/my-task --from my-record.yaml")
def new(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder for the bundle.")],
    template: Annotated[
        str,
        Option(
            metavar="NAME",
            help=" ".join(f"{name}: the agent {work}." for name, work in TEMPLATES.items()),
        ),
    ] = DEFAULT_TEMPLATE,
    source: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="RECORD",
            help="A record.yaml to start from. It may have task: and instructions:.",
        ),
    ] = None,
    table: Annotated[
        Path | None, of_table("--table", metavar="FILE", text="A CSV or JSONL file. Each row becomes a task.")
    ] = None,
    question: Annotated[
        str | None, of_table("--question", metavar="COLUMN", text="Default: question.")
    ] = None,
    answer: Annotated[str | None, of_table("--answer", metavar="COLUMN", text="Default: answer.")] = None,
    row_id: Annotated[
        str | None, of_table("--id", metavar="COLUMN", text="Default: id, else each row's number.")
    ] = None,
    decimal: Annotated[
        str | None, of_table("--decimal", metavar="MARK", text="A comma, if the answers have 3,5 for 3.5.")
    ] = None,
) -> None:
    """Write a new task that runs at once."""
    from runner.authoring.new import new_table_task, new_task
    from runner.bundle.load import load_task

    columns = given(question=question, answer=answer, id=row_id, decimal=decimal)
    if table and (source or template != DEFAULT_TEMPLATE):
        raise InputError("--table writes a task of its own kind. Leave out --from and --template.")
    if columns and not table:
        raise InputError(f"--{next(iter(columns))} describes a table. Give one with --table.")
    files = new_table_task(folder, table, **columns) if table else new_task(folder, source, template=template)
    advice = "It works as it is. Make it your own, and then:"
    if template == DEFAULT_TEMPLATE and not table:
        advice = "Fill in each TODO(author). Then:"
    where = shlex.quote(str(folder))
    judge = " --judge-model PROVIDER/MODEL" if load_task(folder).record.judge else ""
    lines = [
        f"Wrote {folder}:",
        *(f"  {file.relative_to(folder)}" for file in files),
        "",
        advice,
        f"  runner run {where}{judge}       # runs the oracle",
        f"  runner review {where}{' ' * len(judge)}    # lists its faults, and what is left to write",
        f"  runner validate {where}{judge}  # proves the task by running it",
    ]
    print(printable("\n".join(lines)))
