"""Signs that the tests could not run, as opposed to running and failing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from runner.common.errors import TaskFailure
from runner.grading.test_scripts import TOOLS, TestScripts

LONGEST_LINE = 300
_NETWORK = re.compile(
    r"Could not resolve|Temporary failure (in name resolution|resolving)|Name or service not known|ProxyError"
    r"|Network is unreachable|Failed to fetch|dns error|\b(EAI_AGAIN|ENOTFOUND)\b"
    r"|Tunnel connection failed|CONNECT tunnel failed|curl: \((5|6|22|35|56)\)"
    r"|fatal: unable to access|50[234] Server Error|wget: unable to resolve"
    r"|curl: \((7|28)\) Failed to connect to (?!localhost|127\.|0\.0\.0\.0)"
)
_INSTALLER = re.compile(
    r"^(ERROR: (No matching distribution|Could not (find a version|install))"
    r"|E: (Unable to|Failed to|Package )|npm (ERR!|error) (code E(?!LIFECYCLE)|network)"
    r"|error: (Failed to (download|install|fetch)|Request failed)"
    r"|ERROR: unable to select packages|CondaHTTPError|\s*× (Failed to download|No solution found))"
)
_MISSING = re.compile(
    r"(?:^|\s)([\w.+/-]+): (?:command )?not found$|No module named '?([\w-]+)|Cannot find module '([^']+)'"
)


@dataclass(frozen=True)
class OutageSign:
    kind: Literal["network", "installer", "missing"]
    # The command or module that is missing.
    name: str = ""
    line: str = field(default="", compare=False)


class VerifierOutage(TaskFailure):
    """The tests could not run, whatever the work."""

    def __init__(self, sign: OutageSign, *, retryable: bool, oracle_too: bool = True) -> None:
        whom = ", for the oracle either" if oracle_too else ""
        fix = "Check the network, then resume." if retryable else "Put what they need in the image."
        super().__init__(
            "VerifierOutageError", f"The tests could not run{whom}. They said: {sign.line}\n{fix}"
        )
        self.retryable = retryable


def find_signs(output: str, relay: Iterable[str], tests: TestScripts, instructions: str) -> list[OutageSign]:
    """The first sign of each sort, in the tests' output or among the connections that the relay failed."""
    signs = [OutageSign("network", line=f"runner's relay {line}") for line in relay]
    for line in (line.rstrip()[:LONGEST_LINE] for line in output.splitlines()):
        if _INSTALLER.match(line):
            signs.append(OutageSign("installer", line=line))
        elif _NETWORK.search(line):
            signs.append(OutageSign("network", line=line))
        elif match := _MISSING.search(line):
            name = next(filter(None, match.groups())).rpartition("/")[2]
            # What the instructions name was the agent's to make.
            for_tests = name in TOOLS or not re.search(rf"\b{re.escape(name)}\b", instructions)
            fetched = (name in TOOLS and tests.download) or (for_tests and tests.hide_installs)
            if fetched or name.lower() in tests.installs:
                signs.append(OutageSign("installer", line=line))
            elif for_tests:
                signs.append(OutageSign("missing", name, line))
    return sorted(dict.fromkeys(signs), key=lambda sign: ("network", "installer", "missing").index(sign.kind))
