"""The `runner` command. Each subcommand is the `app` of the module of its name, imported when used."""

import atexit
import gc
import importlib
import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from runner import __version__
from runner.common.errors import Cancelled, RunnerError
from runner.common.text import printable

COMMANDS = (
    "run", "resume", "regrade", "report", "compare", "scan", "view", "trajectories",
    "new", "validate", "review", "shell", "export",
    "test", "doctor", "image", "clean",
)  # fmt: skip


class LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"runner.cli.{cmd_name}")
        command = typer.main.get_command(module.app)
        command.name = cmd_name
        _hide_types(command, ctx)
        return command

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self, ctx)
        super().format_help(ctx, formatter)


def _hide_types(command: Any, ctx: Any) -> None:
    """Typer would list `--json <bool>`, as if the flag took a value, and `PATH <list[Path]>`."""
    for parameter in command.get_params(ctx):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.param_type_name == "argument":
            parameter.display_type_rich = lambda ctx: None
    for subcommand in getattr(command, "commands", {}).values():
        _hide_types(subcommand, ctx)


app = typer.Typer(
    cls=LazyCommands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def show_version(wanted: bool) -> None:
    if wanted:
        print(f"runner {__version__}")
        raise typer.Exit


@app.callback(epilog="Example: runner run tasks/pf-e2e-change-request")
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run AI agents on containerised tasks, grade them, and prove the tasks sound."""


def _one_line_warning(message: Warning | str, *place: Any, **more: Any) -> str:
    """A library's too, whose file and line would tell a user nothing."""
    return f"warning: {printable(' '.join(str(message).split()))}\n"


def main() -> None:
    atexit.register(gc.freeze)  # Nothing is gained by looking for garbage on the way out.
    # Otherwise pydantic reads every installed package's metadata, looking for plug-ins that would watch us.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the locale lacks must not cost the user their results.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = _one_line_warning
    try:
        app(prog_name="runner")
    except RunnerError as error:
        from runner.trial.advice import explain

        print(f"error: {printable(explain(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(Cancelled.exit_code)
    except OSError as error:
        where = (
            f"{printable(os.fsdecode(error.filename))}: " if isinstance(error.filename, str | bytes) else ""
        )
        print(f"error: {where}{error.strerror or error}", file=sys.stderr)
        sys.exit(3)
