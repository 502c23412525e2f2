"""Write the command reference from the commands' own help. `make docs` runs this."""

from pathlib import Path

import typer
from typer.core import TyperGroup

from runner.cli.main import app

PAGE = Path(__file__).parent / "reference" / "commands.md"
INTRODUCTION = """\
# Commands

<!-- `make docs` writes this page. To change it, edit the help in runner/cli. -->

This is the text of `runner COMMAND --help`. [Exit codes](exit-codes.md) and
[environment variables](variables.md) have pages of their own.
"""


def command_reference():
    root = typer.main.get_command(app)
    return "\n".join([INTRODUCTION, *sections(root, typer.Context(root, info_name="runner"))])


def sections(command, context):
    """Yield the section of this command, then those of its subcommands."""
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    lines = [f"## `{context.command_path}`", "", prose(command.help), "", "```", usage, "```", ""]
    if rows := [row(*record) for option in command.params if (record := option.get_help_record(context))]:
        lines += ["| Argument or option | Meaning |", "|---|---|", *rows, ""]
    if command.epilog:
        lines += [f"Example: `{command.epilog.removeprefix('Example: ')}`", ""]
    yield "\n".join(lines)
    for name in command.list_commands(context) if isinstance(command, TyperGroup) else ():
        subcommand = command.get_command(context, name)
        yield from sections(subcommand, typer.Context(subcommand, context, info_name=name))


def row(name, meaning):
    cells = (f"`{name.strip()}`", prose(" ".join(meaning.split())))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def prose(text):
    """Keep Markdown from reading `<name>` as a tag."""
    return text.replace("<", r"\<")


if __name__ == "__main__":
    PAGE.write_text(command_reference(), encoding="utf-8")
