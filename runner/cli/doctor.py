"""`runner doctor`."""

import sys
from dataclasses import asdict, dataclass

from runner.cli.options import Json, new_command
from runner.cli.output import cell, console, print_json
from runner.common.errors import MachineError

app = new_command()
MARKS = {True: ("yes", "green"), None: ("partly", "yellow"), False: ("no", "red")}


@dataclass(frozen=True)
class Finding:
    what: str
    ok: bool | None
    detail: str
    fix: str


@app.command(epilog="Example: runner doctor")
def doctor(as_json: Json = False) -> None:
    """Say what this machine can do, and how to fix what it cannot."""
    from runner.sandbox.backends import choose_backend, open_backend

    findings, default = {"native": _native(), "docker": _docker()}, choose_backend()
    try:
        open_backend(default).close()
        failure = None
    except MachineError as error:
        failure = error
    if as_json:
        backends = {name: [asdict(finding) for finding in found] for name, found in findings.items()}
        print_json({"ok": failure is None, "default": default, "backends": backends})
    else:
        for name, found in findings.items():
            _show(f"{name}{' (the default here)' if name == default else ''}", found)
    if failure:
        raise failure


def _native() -> list[Finding]:
    if sys.platform != "linux":
        return [Finding("sandboxes", False, "The native back end needs Linux.", "Use Docker.")]
    from runner.sandbox.native.doctor import examine

    return [Finding(*row) for row in examine()]


def _docker() -> list[Finding]:
    from runner.sandbox.docker.doctor import examine

    return [Finding(*row) for row in examine()]


def _show(heading: str, findings: list[Finding]) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=False)
    for finding in findings:
        fix = f"\nFix: {finding.fix}" if finding.fix and not finding.ok else ""
        table.add_row(cell(finding.what), cell(*MARKS[finding.ok]), cell(finding.detail + fix))
    out = console()
    out.print(cell(heading, "bold"))
    out.print(table)
