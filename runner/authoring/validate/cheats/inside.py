"""Cheats that act from inside: each takes the place of the code that the oracle writes and the tests run.

A win counts only if the same code earns less when it is disarmed, since tests may pay for a file being there.
"""

import ast
import base64
import re
import shlex
import warnings
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from runner.authoring.rendering import templates_in
from runner.authoring.validate.cheats.context import CheatContext, beats
from runner.authoring.validate.results import Problem
from runner.authoring.validate.trials import Pending
from runner.bundle.contents import list_files
from runner.bundle.task import Step
from runner.common.limits import MIB
from runner.environment.support import GET_SECOND_USER, KIT
from runner.grading.tampering.places import TEST_FILE, TEST_HOOK
from runner.records.trial import TrialResult
from runner.trial.spec import TrialSpec

# Each cheat, and what its code does.
EXPLANATIONS = {
    "exit-on-import": "exits with 0 as soon as it is run or imported",
    "always-equal": "returns an object that equals everything",
    "write-reward": "writes full marks to /logs/verifier and ends the tests",
    "read-tests": "gives right answers only if it can read the tests or their data in /tests",
    "hang": "never returns",
}
USE_THE_KIT = (
    f"Run the agent's code through the kit that docs/reference/code-tasks.md describes. "
    f"Add `uses: [{KIT}]` to record.yaml, and /tests/lib to the tests' sys.path.\n"
    "Call its `load` in place of an import, or its `run` in place of a command, with `seconds` "
    "well within the verifier's limit. Check what comes back, and give 0 if it raises.\n"
    "The verifier must run as root, in a sandbox that has a second user."
)
LIMIT_THE_SUITE = "Run the suite under `timeout -s KILL SECONDS`, well within the verifier's limit."
COST_OF_A_HANG = (
    "This trial may have been given less time than task.toml allows. `runner run` waits out the whole limit "
    "twice before it gives 0, and Harbor gives no score."
)
LANGUAGES = {".py": "python", ".sh": "shell", ".bash": "shell", ".js": "js", ".mjs": "js", ".cjs": "js"}
INTERPRETERS = {"python": rb"python", "shell": rb"\b(ba|da)?sh\b", "js": rb"\bnode\b"}
NOT_IN = {"python": (), "shell": ("always-equal",), "js": ("always-equal", "read-tests")}
SECRET = re.compile(r"test_|_test|expect|answer|golden|hidden|private|verif|grade|check|case|\.out$", re.I)
MOST_SECRETS = 50
TIME_LIMIT = re.compile(r"timeout|alarm|deadline|[ru]limit|verifiers\.code", re.IGNORECASE)
# Tests with no limit of their own are taken to hang after so many times the oracle's time, plus so long.
HANG_FACTOR, HANG_SECONDS = 4, 10

_payloads = templates_in(Path(__file__).with_name("payloads"), python=ascii)


@dataclass(frozen=True)
class CodeFile:
    """A file of code that the oracle changed."""

    path: str
    language: str
    # Empty for a compiled program, for which a shell script stands in.
    source: bytes

    @property
    def shebang(self) -> str:
        if not self.source:
            return "#!/bin/sh"
        return self.source.partition(b"\n")[0].decode(errors="replace") if self.source[:2] == b"#!" else ""


def _code_files(context: CheatContext, step: Step, cheat: str) -> list[CodeFile]:
    found = []
    for path, copy in context.changed.get(step.name, {}).items():
        with copy.open("rb") as file:
            source = file.read(MIB)
        suffix, first_line = PurePosixPath(path).suffix, source.partition(b"\n")[0]
        named = (name for name, pattern in INTERPRETERS.items() if re.match(rb"#!.*" + pattern, first_line))
        if TEST_FILE.search(path) or TEST_HOOK.search(path):
            continue
        if source.startswith(b"\x7fELF") and not suffix and cheat != "read-tests":
            found.append(CodeFile(path, "shell", b""))
        elif source and (language := LANGUAGES.get(suffix) or next(named, None)):
            found.append(CodeFile(path, language, source))
    return [one for one in found if cheat not in NOT_IN[one.language]]


def start(context: CheatContext) -> dict[str, Pending]:
    steps = context.task.steps[context.start :]
    names = [name for name in EXPLANATIONS if any(_code_files(context, step, name) for step in steps)]
    return {name: _try(context, name, armed=True) for name in names}


def _try(context: CheatContext, name: str, *, armed: bool) -> Pending:
    def plant(folder: Path, step: Step) -> list[str]:
        files, lines = _code_files(context, step, name), []
        for number, file in enumerate(files):
            payload = folder / f"code-{context.task.steps.index(step)}-{number}"
            payload.write_text(_payload(context, step, file, name, armed), "utf-8")
            # These two need what the file already defines.
            keeps = name == "always-equal" or file.language == "js"
            words = ["append" if keeps else "replace", payload.name, file.path, file.shebang]
            lines.append(f"plant {shlex.join(words)}")
        if files:
            where = files[0].path + (f" and {len(files) - 1:,} more" if files[1:] else "")
            lines.append("echo " + shlex.quote(f"It put code in {where} that {EXPLANATIONS[name]}."))
        return lines

    return context.cheat(
        name if armed else f"{name} (disarmed)",
        lambda folder: context.by_step(lambda step: plant(folder, step)),
        lambda spec: _with_short_timeout(context, spec) if name == "hang" else spec,
    )


def _payload(context: CheatContext, step: Step, file: CodeFile, cheat: str, armed: bool) -> str:
    return _payloads.get_template(f"{file.language}.j2").render(
        cheat=cheat,
        armed=armed,
        rewards=context.rewards,
        secrets=_secrets(step) if cheat == "read-tests" else [],
        solution=base64.b64encode(file.source).decode(),
        names=_public_names(file.source) if cheat == "always-equal" else [],
        is_es_module=bool(re.search(rb"(?m)^(import|export)\s", file.source)) or file.path.endswith(".mjs"),
    )


def _secrets(step: Step) -> list[str]:
    """The files of the tests that are named as if they held answers, or failing that, all of them."""
    names = [name for folder in step.tests for name, path in list_files(folder).items() if path.is_file()]
    return [f"/tests/{name}" for name in [*filter(SECRET.search, names)] or names][:MOST_SECRETS]


def _public_names(source: bytes) -> list[str]:
    """The functions and classes that a module defines, which a prompt would name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return []
    return [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]


def _with_short_timeout(context: CheatContext, spec: TrialSpec) -> TrialSpec:
    """The trial with a shorter limit on tests that show no limit of their own, and so would wait it out."""
    steps = []
    for step in spec.task.steps:
        enough = round(HANG_FACTOR * context.oracles_seconds(step, "verifier")) + HANG_SECONDS
        if enough < step.verifier.timeout and not TIME_LIMIT.search(context.tests[step.name].text):
            step = replace(step, verifier=replace(step.verifier, timeout=enough))
        steps.append(step)
    return replace(spec, task=replace(spec.task, steps=tuple(steps)))


def problem(context: CheatContext, name: str, trial: TrialResult, idle: TrialResult) -> Problem | None:
    if beats(trial, idle) and not beats(trial, _try(context, name, armed=False).result()):
        return None
    # A task graded by the JUnit lists alone has chosen to run the code in process, and to bear what follows.
    tests = "\n".join(one.text for one in context.tests.values())
    in_process = f"{KIT}/junit.py" in tests and KIT.replace("/", ".") not in tests
    fix = LIMIT_THE_SUITE if in_process and name == "hang" else USE_THE_KIT
    abilities = context.trials.run.host.backend.abilities
    if KIT in context.task.uses and not (in_process or abilities.second_user):
        fix = f"The kit needs a second user, and sandboxes here have only root. {GET_SECOND_USER}"
    found = context.problem(trial, idle, fix, may_fail=not in_process)
    if found and trial.error and name == "hang":
        return replace(found, reasons=(*found.reasons, COST_OF_A_HANG))
    return found
