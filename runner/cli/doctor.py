"""`runner doctor`."""

from typing import TYPE_CHECKING, Any

from runner.cli.options import Json, new_command
from runner.cli.output import cell, console, print_json
from runner.common.errors import MachineError

if TYPE_CHECKING:
    from runner.sandbox.plugin import Diagnosis

app = new_command()
MARKS = {True: ("yes", "green"), None: ("partly", "yellow"), False: ("no", "red")}


@app.command(epilog="Example: runner doctor")
def doctor(as_json: Json = False) -> None:
    """Say what this machine can do, and how to fix what it cannot."""
    from runner.sandbox.backends import PLUGINS, choose_backend, open_backend

    findings = {name: [_row(found) for found in plugin.diagnose()] for name, plugin in PLUGINS.items()}
    default = choose_backend()
    try:
        open_backend(default).close()
        failure = None
    except MachineError as error:
        failure = error
    if as_json:
        print_json({"ok": failure is None, "default": default, "backends": findings})
    else:
        for name, found in findings.items():
            _show(f"{name}{' (the default here)' if name == default else ''}", found)
    if failure:
        raise failure


def _row(found: "Diagnosis") -> dict[str, Any]:
    instead = f" To use the {found.alternative} back end instead, pass -e {found.alternative}."
    fix = (found.fix + (instead if found.alternative else "")).strip()
    return {"what": found.what, "ok": found.ok, "detail": found.detail, "fix": fix}


def _show(heading: str, findings: list[dict[str, Any]]) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=False)
    for finding in findings:
        fix = f"\nFix: {finding['fix']}" if finding["fix"] and not finding["ok"] else ""
        table.add_row(cell(finding["what"]), cell(*MARKS[finding["ok"]]), cell(finding["detail"] + fix))
    out = console()
    out.print(cell(heading, "bold"))
    out.print(table)
