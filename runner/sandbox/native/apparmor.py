"""Ubuntu's rule, from 24.04, that a program needs an AppArmor profile to use user namespaces."""

import os
import re
import shlex
import sys
from pathlib import Path

_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def restricts_namespaces() -> bool:
    """Whether the rule is on, and applies to this user."""
    try:
        return os.geteuid() != 0 and _SWITCH.read_text().strip() == "1"
    except OSError:
        return False


def profile(program: str) -> str:
    """A profile that lets one program use user namespaces, and confines it no further."""
    literal = re.sub(r'[\\"*?\[\]{}^]', r"\\\g<0>", program)
    return f'abi <abi/4.0>, profile {_name(program)} "{literal}" flags=(unconfined) {{ userns, }}'


def _name(program: str) -> str:
    """One for each interpreter, so that allowing a second does not undo the first."""
    return "runner" + re.sub(r"[^A-Za-z0-9]+", "-", program)


def fix() -> str:
    # AppArmor knows a program by its real path, and a virtual environment has only a link.
    program = os.path.realpath(sys.executable)
    file = f"/etc/apparmor.d/{_name(program)}"
    return (
        f"Allow them for {program} alone:\n"
        f"  echo {shlex.quote(profile(program))} | sudo tee {file}\n"
        f"  sudo apparmor_parser -r {file}\n"
        f"Failing that, `sudo sysctl kernel.{_SWITCH.name}=0` allows them for every program."
    )
